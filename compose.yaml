# The Prefect server on PostgreSQL, and a worker for one book.
#
#   LOSSFLOW_PASSWORD=... LOSSFLOW_BOOK=/path/to/book docker compose up --build --detach
#
# The book's folder holds lossflow.yaml, with `store: /store`. The UI is at
# http://127.0.0.1:4200, where you sign in as `lossflow:PASSWORD`.
name: lossflow

x-password: &password ${LOSSFLOW_PASSWORD:?choose a password for the UI and the database}
x-login: &login lossflow:${LOSSFLOW_PASSWORD:?choose a password for the UI and the database}
x-lossflow: &lossflow
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  database:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_DB: prefect
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the image's first, temporary start does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 20

  server:
    <<: *lossflow
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: *login
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: database
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: *password
      # Kept in memory, a restart would forget to free the slot of a month-end that crashed.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
    ports:
      - 127.0.0.1:4200:4200
    volumes:
      - server-home:/home/lossflow
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:4200/api/health")
      interval: 10s
      start_period: 2m

  worker:
    <<: *lossflow
    command:
      - sh
      - -ec
      - |
        prefect work-pool inspect lossflow >/dev/null || prefect work-pool create lossflow --type process
        prefect --no-prompt deploy --all --prefect-file /etc/lossflow/prefect.yaml
        exec prefect worker start --pool lossflow
    environment:
      LOSSFLOW_CONFIG: /book/lossflow.yaml
      PREFECT_API_URL: http://server:4200/api
      PREFECT_API_AUTH_STRING: *login
      # For s3:// inputs and `export`. Each is passed on only if it is set.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
      AWS_ENDPOINT_URL:
    volumes:
      - ${LOSSFLOW_BOOK:?name the folder that holds lossflow.yaml}:/book:ro
      - store:/store
    depends_on:
      server: {condition: service_healthy}

volumes:
  database:
  server-home:
  store:
