// Express middleware that asks the ratelimiter service about each request.

const relayed = /^((x-)?rate-?limit|retry-after$|access-control-|vary$)/;

// The client's headers that rules may need. X-Plan must never be among them, or a client could choose its plan.
const forwarded = [
  "Authorization", "Cookie", "X-Api-Key", "Origin", "Access-Control-Request-Method",
  "X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override",
];

// keyOf says whose allowance a request draws on.
export function rateLimit(serviceURL, keyOf = (req) => req.ip) {
  return async (req, res, next) => {
    let answer, message;
    try {
      answer = await fetch(serviceURL, {
        headers: {
          ...Object.fromEntries(forwarded.filter((name) => req.get(name)).map((name) => [name, req.get(name)])),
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
    for (const [name, value] of answer.headers) {
      if (relayed.test(name)) res.set(name, value);
    }
    if (answer.ok) return next();
    res.status(answer.status).type("text").send(message);
  };
}
