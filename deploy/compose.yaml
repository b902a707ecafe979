# The service on 127.0.0.1:4000, with its usage in Redis: docker compose -f deploy/compose.yaml up
name: ratelimiter
services:
  ratelimiter:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: ["-f=/config/rules.json"]
    environment:
      # Without this, usage is kept in a file on the state volume.
      RATELIMITER_STORAGE: redis://redis:6379
    ports:
      - "127.0.0.1:4000:4000"
    volumes:
      # The directory and not the file, so that an editor's save is seen.
      - ../examples/rules:/config:ro
      - state:/state
    read_only: true
    cap_drop: [ALL]
    depends_on:
      redis:
        condition: service_healthy

  redis:
    image: redis:8-alpine
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s

volumes:
  state:
