// Express middleware that asks the ratelimiter service about each request.

const relayed = ["RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset", "Retry-After"];

// keyOf says whose allowance a request draws on.
export function rateLimit(serviceURL, keyOf = (req) => req.ip) {
  return async (req, res, next) => {
    let answer, message;
    try {
      answer = await fetch(serviceURL, {
        headers: {
          "X-Rate-Limit-Key": keyOf(req),
          "X-Original-Path": req.originalUrl,
          "X-Original-Method": req.method,
          "X-Original-Host": req.get("Host") ?? "",
        },
        signal: AbortSignal.timeout(2000),
      });
      message = await answer.text();
    } catch (error) {
      // Call next() instead to serve without limits while the service is down.
      console.error("rate limiter:", error.cause?.message ?? error.name);
      return res.sendStatus(503);
    }
    for (const name of relayed) {
      if (answer.headers.has(name)) res.set(name, answer.headers.get(name));
    }
    if (answer.ok) return next();
    res.status(answer.status).type("text").send(message);
  };
}
