# Copy .env.example to .env and fill it in, then: docker compose up --build
# See docs/deployment.md.
name: cotea

x-environment: &environment
  COTEA_HOME: /var/lib/cotea
  COTEA_DATA_ROOT: /data
  # Whichever folder is mounted has that path, so jobs know it by its path on the host.
  COTEA_DATA_ROOT_ID: ${COTEA_DATA_ROOT_ID:-${COTEA_DATA_DIR}}
  COTEA_DATABASE_URL: postgresql://cotea:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/cotea
  COTEA_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  # Everything in .env is passed on. These may also come from the shell.
  COTEA_ARTIFACT_STORE:
  COTEA_S3_PREFIXES:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_REGION:
  AWS_ENDPOINT_URL:

x-cotea: &cotea
  build:
    context: .
    dockerfile: docker/Dockerfile
    args:
      TORCH_INDEX_URL: ${TORCH_INDEX_URL:-}
      EXTRAS: ${COTEA_EXTRAS:-}
  env_file:
    - { path: .env, required: false }
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-long-running: &long-running
  <<: *cotea
  restart: unless-stopped
  volumes:
    - home:/var/lib/cotea
    - type: bind
      source: ${COTEA_DATA_DIR:?set it in .env}
      target: /data
      read_only: true
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *long-running
  command: [cotea, worker]
  environment:
    <<: *environment
    COTEA_HEARTBEAT_FILE: /tmp/cotea-worker
    # A worker opens users' files, and has no use for the keys in .env.
    COTEA_API_KEY: ""
    COTEA_PREDICT_KEY: ""
  shm_size: 2gb
  # Longer than COTEA_STOP_SECONDS, the time that a stage gets to save a checkpoint.
  stop_grace_period: 30s
  healthcheck:
    test: [CMD-SHELL, 'find "$$COTEA_HEARTBEAT_FILE" -mmin -1 | grep -q .']
    interval: 10s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: cotea
      POSTGRES_DB: cotea
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    shm_size: 256mb
    healthcheck:
      # Over TCP: while it sets itself up, the image runs a server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, cotea]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7
    user: redis
    restart: unless-stopped
    # Messages only wake workers, and are sent again if lost, so nothing is saved.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s

  migrate:
    <<: *cotea
    command: [cotea, migrate]
    environment: *environment
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *long-running
    command: [cotea, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *environment
      COTEA_API_KEY: ${COTEA_API_KEY:?set it in .env}
      COTEA_PREDICT_KEY:
    ports:
      - ${COTEA_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/ready', trust_env=False).raise_for_status()"]
      interval: 10s
      start_period: 60s

  worker: *worker

  # docker compose --profile gpu up --build
  gpu-worker:
    <<: *worker
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

volumes:
  database:
  home:
