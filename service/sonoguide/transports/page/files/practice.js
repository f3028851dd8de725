// Runs practice on the phantom, at six steps a second. A picture that is no longer live is taken off the screen.

const STALE_AFTER_MS = 1000;
const MAX_GAUGE_DEGREES = 30; // where the gauge is empty

const practiceStage = new Stage();
const steering = new Steering(byId("practise-mode"), practiceStage.picture.root, byId("pad"));
let practice = null; // aborted when it ends

function showPractice({ step, preview, true_distance_deg: degrees, remedies, lost }) {
  // The reasons for no advice are about a real scanner's setup. Here, the remedies and `lost` say what to do.
  practiceStage.show({ step, preview }, { withCue: step.probe.cue !== null && !lost });
  setText(byId("lost"), lost ? `${lost} Go back.` : "");
  showMessage(byId("practice-error"), null);
  byId("truth").textContent = `${degrees.toFixed(1)}°`;
  filled(byId("nearness"), 1 - degrees / MAX_GAUGE_DEGREES);
  byId("practice-findings").replaceChildren(...remedies.map(remedyItem));
}

function showNoSignal(reason, error) {
  practiceStage.clear(reason);
  showMessage(byId("practice-error"), error);
  setText(byId("lost"), "");
  byId("truth").textContent = "–";
  filled(byId("nearness"), 0);
  byId("practice-findings").replaceChildren();
}

function stopPractice() {
  practice?.abort();
}

async function startPractice() {
  stopPractice();
  practice = new AbortController();
  const { signal } = practice;
  showNoSignal("Connecting…");
  try {
    await checkAccess(signal);
    if (!signal.aborted) exchangeSteps(practiceSocket(), signal);
  } catch (error) {
    if (!signal.aborted) showNoSignal("No signal", error.message);
  }
}

function practiceSocket() {
  const url = new URL(`v1/practice?target=${byId("practice-target").value}`, location.href.replace(/^http/, "ws"));
  const key = [...apiKey()].map((letter) => letter.charCodeAt(0).toString(16)).join("");
  return new WebSocket(url, key ? ["sonoguide", `bearer.${key}`] : ["sonoguide"]);
}

// Sends each turn of the probe once the last one has its answer.
function exchangeSteps(socket, signal) {
  let timer = null;
  let sentAt = 0;
  let isLive = false;

  function send() {
    const turn = steering.take();
    const imu = byId("practice-imu").checked;
    socket.send(JSON.stringify({ ...(isLive && turn), imu })); // a turn made with no picture is dropped
    sentAt = performance.now();
    timer = setTimeout(() => {
      isLive = false;
      showNoSignal("No signal: waiting for the service…");
    }, STALE_AFTER_MS);
  }

  function receive({ data }) {
    clearTimeout(timer);
    const reply = JSON.parse(data);
    if (!isLive) steering.take();
    isLive = !reply.error;
    if (isLive) showPractice(reply);
    else showNoSignal("No signal", reply.error.message);
    timer = setTimeout(send, sentAt + STEP_US / 1000 - performance.now());
  }

  function closed() {
    clearTimeout(timer);
    showNoSignal("No signal", "The service is full or out of reach. Press New fetus to try again.");
  }

  socket.addEventListener("open", send, { signal });
  socket.addEventListener("message", receive, { signal });
  socket.addEventListener("close", closed, { signal });
  signal.onabort = () => {
    clearTimeout(timer);
    socket.close();
  };
}

// After a choice by mouse, the arrow keys steer again. After a choice by keyboard, they stay with the list.
function followTargetList(list) {
  let byPointer = false;
  list.onpointerdown = () => {
    byPointer = true;
  };
  list.onkeydown = () => {
    byPointer = false;
  };
  list.onchange = () => {
    if (byPointer) byId("practice-stage").focus();
    startPractice();
  };
}

byId("practice-stage").prepend(practiceStage.root);
byId("restart").onclick = startPractice;
followTargetList(byId("practice-target"));
