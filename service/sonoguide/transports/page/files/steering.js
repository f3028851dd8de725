// Turns keys, buttons, dragging and the wheel into moves of the virtual probe.

const STEERING_KEYS = {
  arrowup: ["tilt", 1],
  arrowdown: ["tilt", -1],
  arrowleft: ["rock", -1],
  arrowright: ["rock", 1],
  q: ["twist", -1],
  e: ["twist", 1],
};
const BACK_KEY = "b";
const DEGREES_PER_PRESS = 1.5;
const DEGREES_PER_PIXEL = 0.08;
const MAX_TURN_DEGREES = 5;
const REPEAT_AFTER_MS = 200;

class Steering {
  #turn = { tilt: 0, rock: 0, twist: 0 };
  #held = new Map();

  constructor(mode, surface, pad) {
    this.#followKeys(mode);
    this.#followButtons(pad);
    this.#followPointer(surface);
    addEventListener("blur", () => this.#held.clear());
  }

  // Returns the turn that was made since the last call, with `back` if the probe is to return to its start.
  take() {
    for (const { axis, sign, since } of this.#held.values()) {
      if (performance.now() - since > REPEAT_AFTER_MS) this.#steer(axis, sign * DEGREES_PER_PRESS);
    }
    const turn = this.#turn;
    this.#turn = { tilt: 0, rock: 0, twist: 0 };
    return turn;
  }

  #steer(axis, degrees) {
    this.#turn[axis] = Math.max(-MAX_TURN_DEGREES, Math.min(MAX_TURN_DEGREES, this.#turn[axis] + degrees));
  }

  #goBack() {
    this.#turn = { tilt: 0, rock: 0, twist: 0, back: true };
  }

  #press(name, [axis, sign]) {
    if (this.#held.has(name)) return;
    this.#held.set(name, { axis, sign, since: performance.now() });
    this.#steer(axis, sign * DEGREES_PER_PRESS);
  }

  // The keys steer wherever the focus is, except in a field or a list.
  #followKeys(mode) {
    addEventListener("keydown", (event) => {
      const key = event.key?.toLowerCase();
      const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
      if (mode.hidden || isShortcut || event.target.matches("select, input:not([type=checkbox])")) return;
      if (key === BACK_KEY) this.#goBack();
      if (!Object.hasOwn(STEERING_KEYS, key)) return;
      event.preventDefault();
      this.#press(event.code, STEERING_KEYS[key]);
    });
    addEventListener("keyup", (event) => this.#held.delete(event.code));
  }

  #followButtons(pad) {
    pad.querySelector("#back").onclick = () => this.#goBack();
    for (const key of pad.querySelectorAll("[data-axis]")) {
      const { axis } = key.dataset;
      const sign = Number(key.dataset.sign);
      key.onpointerdown = (event) => {
        if (event.button === 0) this.#press(event.pointerId, [axis, sign]);
      };
      key.onclick = (event) => {
        if (event.detail === 0) this.#steer(axis, sign * DEGREES_PER_PRESS); // from the keyboard
      };
    }
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => this.#held.delete(event.pointerId));
    }
  }

  #followPointer(surface) {
    let last = null;
    surface.onpointerdown = (event) => {
      surface.setPointerCapture(event.pointerId);
      last = event;
    };
    surface.onpointermove = (event) => {
      if (event.pointerId !== last?.pointerId || !surface.hasPointerCapture(event.pointerId)) return;
      this.#steer("tilt", (last.clientY - event.clientY) * DEGREES_PER_PIXEL);
      this.#steer(event.shiftKey ? "twist" : "rock", (event.clientX - last.clientX) * DEGREES_PER_PIXEL);
      last = event;
    };
    surface.onwheel = (event) => {
      event.preventDefault();
      this.#steer("twist", Math.sign(event.deltaY));
    };
  }
}
