// The page that `tailsift crawlers --report` writes.

const { usage, notes } = embedded;
fill(document.querySelector("main"), [], [
  h("h1", usage.total.requests ? `${counted(usage.total.requests, "request")}, ${byteSize(usage.total.bytes)}` : "No requests"),
  notes.map((text) => h("p.note", text)),
  usageView(usage),
]);
