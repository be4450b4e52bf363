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
