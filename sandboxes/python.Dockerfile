# The image of sandbox="docker". It holds no code of ours: the worker is sent to it when it starts.
#   docker build -t arlenvs-python -f sandboxes/python.Dockerfile sandboxes
FROM python:3.12-slim
RUN pip install --no-cache-dir numpy sympy
USER 65534:65534
