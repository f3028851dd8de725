// Remembers the earlier states of an analysis, for undo and redo.

const REMEMBERED = ["files", "settings", "corrections", "isExam", "studies", "study", "setAside", "used"];
const MAX_STATES = 100;
const MAX_STATES_WITH_RESULTS = 5; // a result holds every picture of its exam
const BURST_MS = 1500;

class UndoHistory {
  past = [];
  future = [];
  #last = {};

  // Call it just before a change. It saves only an exam's states, and only the first of a burst.
  save(analysis, burst) {
    const isSameBurst = burst && burst === this.#last.burst && performance.now() - this.#last.time < BURST_MS;
    this.#last = { burst, time: performance.now() };
    this.future = [];
    if (analysis.isExam && !isSameBurst) this.#push(this.past, analysis);
  }

  // Each returns the state to go to, if there is one.
  undo(analysis) {
    return this.#move(this.past, this.future, analysis);
  }

  redo(analysis) {
    return this.#move(this.future, this.past, analysis);
  }

  #move(from, to, analysis) {
    if (!from.length) return null;
    this.#last = {};
    this.#push(to, analysis);
    return from.pop();
  }

  #push(states, analysis) {
    states.push(only(analysis, [...REMEMBERED, "events", "review"]));
    Object.assign(states.at(-MAX_STATES_WITH_RESULTS - 1) ?? {}, { events: null, review: null });
    if (states.length > MAX_STATES) states.shift();
  }
}
