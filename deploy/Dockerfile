# Build it from the repository's root: docker build -f deploy/Dockerfile -t ratelimiter .
FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /out/ratelimiter ./cmd/ratelimiter
RUN mkdir -p /out/root/state && chmod 700 /out/root/state

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ratelimiter /ratelimiter
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /out/root/ /
ENV STATE_DIRECTORY=/state
VOLUME /state
USER 65532:65532
EXPOSE 4000
# Mount a directory that holds config.json at /config. Without one, the sample rules run.
# Mount a named volume at /state, and usage outlasts the container.
ENTRYPOINT ["/ratelimiter", "-p=:4000"]
