module github.com/ratelimiter/ratelimiter/examples/integrations

go 1.26.0

require github.com/ratelimiter/ratelimiter v0.0.0

replace github.com/ratelimiter/ratelimiter => ../../
