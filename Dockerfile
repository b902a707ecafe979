FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /out/ratelimiter ./cmd/ratelimiter

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ratelimiter /ratelimiter
USER 65532:65532
EXPOSE 4000
# Mount a directory that holds config.json at /config. Without one, the sample rules run.
ENTRYPOINT ["/ratelimiter", "-p=:4000"]
