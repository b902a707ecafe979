// An Express app behind the service. From the root of the repository:
//
//   go run ./cmd/ratelimiter &
//   cd examples/express && npm install && node server.js
//   curl -i http://127.0.0.1:3000/hello
import express from "express";
import { rateLimit } from "./rate-limit.js";

const app = express();
app.use(rateLimit(process.env.RATELIMITER_URL ?? "http://127.0.0.1:4000"));
app.get("/hello", (req, res) => res.send("hello\n"));
app.listen(process.env.PORT ?? 3000, "127.0.0.1");
