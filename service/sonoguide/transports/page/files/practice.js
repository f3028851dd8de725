// Steers a virtual probe through the phantom, six steps a second.

const KEYS = {
  ArrowUp: ["tilt", 1], ArrowDown: ["tilt", -1], ArrowLeft: ["rock", -1], ArrowRight: ["rock", 1],
  q: ["twist", -1], e: ["twist", 1],
};
const DEGREES_PER_PRESS = 1.5, DEGREES_PER_PIXEL = 0.08, FASTEST_DEGREES = 5;

const surface = byId("practice-stage");
const practiceStage = new Stage(surface);
const turn = { tilt: 0, rock: 0, twist: 0 };
const held = new Map();
let socket = null;

function steer(axis, degrees) {
  turn[axis] = Math.max(-FASTEST_DEGREES, Math.min(FASTEST_DEGREES, turn[axis] + degrees));
}

function press(name, [axis, sign]) {
  if (held.has(name)) return;
  held.set(name, { axis, sign, since: performance.now() });
  steer(axis, sign * DEGREES_PER_PRESS);
}

function stopPractice() {
  const closing = socket;
  socket = null;
  closing?.close();
}

async function startPractice() {
  stopPractice();
  showError("practice-error", null);
  try {
    await checked(fetch("v1/models", { headers: keyHeader() }));
  } catch (error) {
    return showError("practice-error", explain(error));
  }
  stopPractice();
  if (byId("practise-mode").hidden) return;
  const url = new URL(`v1/practice?target=${byId("practice-target").value}`, location.href.replace(/^http/, "ws"));
  const key = [...byId("key").value.trim()].map((letter) => letter.charCodeAt(0).toString(16)).join("");
  const mine = (socket = new WebSocket(url, key ? ["sonoguide", `bearer.${key}`] : ["sonoguide"]));
  let sentAt = 0;
  const send = () => {
    if (socket !== mine || mine.readyState !== WebSocket.OPEN) return;
    sentAt = performance.now();
    for (const { axis, sign, since } of held.values()) if (sentAt - since > 200) steer(axis, sign * DEGREES_PER_PRESS);
    mine.send(JSON.stringify(turn));
    turn.tilt = turn.rock = turn.twist = 0;
  };
  mine.onopen = send;
  mine.onmessage = ({ data }) => {
    const reply = JSON.parse(data);
    showError("practice-error", reply.error?.message);
    if (reply.step) {
      practiceStage.show(reply);
      byId("truth").textContent = `${reply.true_distance_deg.toFixed(1)}°`;
    }
    setTimeout(send, sentAt + STEP_US / 1000 - performance.now());
  };
  mine.onclose = () => {
    if (socket === mine) showError("practice-error", "The service is full or out of reach. Press New fetus to try again.");
  };
  surface.focus();
}

function showMode() {
  const mode = location.hash === "#practise" ? "practise" : "analyse";
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${mode}`);
    byId(`${link.hash.slice(1)}-mode`).hidden = link.hash !== `#${mode}`;
  }
  if (mode === "practise") startPractice();
  else stopPractice();
}

byId("practise-mode").onkeydown = (event) => {
  const move = KEYS[event.key] ?? KEYS[event.key.toLowerCase()];
  if (!move || event.target.matches("select") || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  press(event.code, move);
};
onkeyup = (event) => held.delete(event.code);
onpointerup = onpointercancel = () => held.delete("pointer");
onblur = () => held.clear();
for (const button of byId("pad").children) {
  const move = [button.dataset.axis, Number(button.dataset.sign)];
  button.onpointerdown = () => press("pointer", move);
  button.onclick = (event) => event.detail === 0 && steer(move[0], move[1] * DEGREES_PER_PRESS); // from the keyboard
}
practiceStage.canvas.onpointermove = (event) => {
  if (!event.buttons) return;
  steer("tilt", -event.movementY * DEGREES_PER_PIXEL);
  steer(event.shiftKey ? "twist" : "rock", event.movementX * DEGREES_PER_PIXEL);
};
practiceStage.canvas.onwheel = (event) => {
  event.preventDefault();
  steer("twist", Math.sign(event.deltaY));
};
byId("restart").onclick = byId("practice-target").onchange = startPractice;
onhashchange = showMode;
showMode();
