// Usage: node express.cjs PATH_OF_EXPRESS HOST PORT
const [express, host, port] = process.argv.slice(2);
const app = require(express)();
const answer = (name) => (req, res) => res.end(`${name} ${req.params.id ?? ""}`);

app.set("env", "test"); // or it logs each path that it cannot decode
app.get("/login", answer("login"));
app.get("/account/login", answer("account"));
app.get("/u/:id/posts", answer("posts"));
app.use("/api", answer("api"));
app.get("/healthz", answer("healthz"));
app.use("/assets", answer("assets"));
app.use(answer("other"));
app.listen(port, host);
