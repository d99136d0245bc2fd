/* Finds the puzzle's answer, trades it for a pass, and reloads, which sends a form again.
   It has its own SHA-256, because a page on plain http has no crypto.subtle.
   It is sent on one line, so every statement needs its semicolon. */
(() => {
  const box = document.getElementById("tailsift");
  const say = (text) => { document.getElementById("tailsift-status").textContent = text; };
  const [, bits, , signature] = box.dataset.puzzle.split(".");

  /* SHA-256's constants are the fractions of the first primes' square and cube roots. */
  const primes = [];
  for (let n = 2; primes.length < 64; n++) if (primes.every((prime) => n % prime)) primes.push(n);
  const fractions = (root) => Int32Array.from(primes, (prime) => (root(prime) % 1) * 2 ** 32);
  const start = fractions(Math.sqrt), rounds = fractions(Math.cbrt), w = new Int32Array(64);

  /* The message is one block: the signature's 32 letters, and the answer's 8. */
  for (let at = 0; at < 32; at++) w[at >> 2] = w[at >> 2] << 8 | signature.charCodeAt(at);
  w[10] = 1 << 31;
  w[15] = 40 * 8;
  const letters = (n) => 0x61616161 + ((n & 0xf000) << 12 | (n & 0xf00) << 8 | (n & 0xf0) << 4 | n & 0xf);
  const turn = (x, n) => x >>> n | x << 32 - n;

  function firstWord(count) {
    w[8] = letters(count >>> 16);
    w[9] = letters(count);
    let a = start[0], b = start[1], c = start[2], d = start[3];
    let e = start[4], f = start[5], g = start[6], h = start[7];
    for (let i = 0; i < 64; i++) {
      if (i > 15) {
        const x = w[i - 15], y = w[i - 2];
        w[i] = w[i - 16] + (turn(x, 7) ^ turn(x, 18) ^ x >>> 3)
          + w[i - 7] + (turn(y, 17) ^ turn(y, 19) ^ y >>> 10) | 0;
      }
      const t = h + (turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)) + (e & f ^ ~e & g) + rounds[i] + w[i] | 0;
      const u = (turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)) + (a & b ^ a & c ^ b & c) | 0;
      h = g; g = f; f = e; e = d + t | 0; d = c; c = b; b = a; a = t + u | 0;
    }
    return a + start[0] | 0;
  }

  /* It works in slices, so that the page stays alive. A timer would be slowed in a hidden tab. */
  const slices = new MessageChannel(), zeros = Number(bits);
  slices.port1.onmessage = ({ data: from }) => {
    for (let count = from; count < from + 16384; count++) {
      if (Math.clz32(firstWord(count)) >= zeros) return redeem();
    }
    slices.port2.postMessage(from + 16384);
  };

  /* It reloads whatever the answer is: if tailsift has just gone down, the page is served. */
  function redeem() {
    const answer = String.fromCharCode(...[w[8], w[9]].flatMap((x) => [24, 16, 8, 0].map((n) => x >> n & 255)));
    const reload = () => { say("Done. Loading the page."); location.reload(); };
    const url = `${location.origin}/.tailsift/pass?puzzle=${box.dataset.puzzle}&answer=${answer}`;
    fetch(url, { method: "POST" }).then(reload, reload);
  }

  function keepsCookies() {
    try {
      document.cookie = "tailsift_test=1; path=/; max-age=5; samesite=lax";
      return document.cookie.includes("tailsift_test=1");
    } catch { return false; }
  }

  function isLooping() {
    try {
      const tries = JSON.parse(sessionStorage.tailsift || "[]").filter((at) => at > Date.now() - 60000);
      sessionStorage.tailsift = JSON.stringify(tries.length < 4 ? [...tries, Date.now()] : []);
      return tries.length >= 4;
    } catch { return false; }
  }

  if (!keepsCookies()) {
    say("Your pass is kept in a cookie. Please allow cookies for this site, and reload the page.");
  } else if (isLooping()) {
    say("Your pass was not accepted, perhaps because your address keeps changing. Reload to try again.");
  } else {
    say("Checking. This takes a moment, and you need do nothing.");
    slices.port2.postMessage(0);
  }
})();
