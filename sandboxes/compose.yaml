#   ARLENVS_TOKEN=$(openssl rand -hex 16) docker compose -f sandboxes/compose.yaml up
services:
  # Docker forbids new namespaces, so here the sandbox uses Landlock: the host needs Linux 6.2 or newer.
  sandbox:
    build: {context: .., dockerfile: sandboxes/server.Dockerfile}
    command: [sandbox, --host, 0.0.0.0, --port, "8080"]
    environment:
      ARLENVS_TOKEN: ${ARLENVS_TOKEN:?set a token}
    ports: ["127.0.0.1:8080:8080"]
    init: true
    read_only: true
    tmpfs: ["/tmp:size=2g"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  # CORPUS is a corpus or an index folder on the host. A dense index needs EXTRAS=serve,dense.
  retriever:
    build:
      context: ..
      dockerfile: sandboxes/server.Dockerfile
      args: {EXTRAS: "${EXTRAS:-serve}"}
    command: [retriever, /data, --host, 0.0.0.0, --port, "8000"]
    environment:
      ARLENVS_TOKEN: ${ARLENVS_TOKEN:?set a token}
      ARLENVS_HOME: /var/tmp/arlenvs
      HF_HOME: /var/tmp/huggingface
    volumes: ["${CORPUS:-../data/search}:/data:ro", "cache:/var/tmp"]
    ports: ["127.0.0.1:8000:8000"]
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  # ENV is an environment's name, and DATA a catalogue name. Math's code runs in this container, under Landlock.
  env:
    build: {context: .., dockerfile: sandboxes/server.Dockerfile, args: {EXTRAS: "serve,data"}}
    command: [env, "${ENV:-sokoban}", --data, "${DATA:-builtin}", --split, "${SPLIT:-train}", --host, 0.0.0.0, --port, "8001"]
    environment:
      ARLENVS_TOKEN: ${ARLENVS_TOKEN:?set a token}
      ARLENVS_HOME: /var/tmp/arlenvs
    volumes: ["cache:/var/tmp"]
    ports: ["127.0.0.1:8001:8001"]
    init: true
    read_only: true
    tmpfs: ["/tmp:size=2g"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  cache: {}
