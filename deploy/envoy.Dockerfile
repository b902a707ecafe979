# Build it from the repository's root: docker build -f deploy/envoy.Dockerfile -t envoy-ratelimit .
FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /out/ratelimit ./cmd/envoy-ratelimit

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# The original's manifests name this path.
COPY --from=build /out/ratelimit /bin/ratelimit
USER 65532:65532
EXPOSE 8080 8081 6070
ENTRYPOINT ["/bin/ratelimit"]
