// The user's edits. Each line has its own localStorage entry, so two tabs never overwrite each other's lines.

const STORAGE_PREFIX = "ngi-jax-review:";

/** Returns whether `edit` is a valid `edit` object of a corrections file. */
function isValidEdit(edit) {
  return (
    Number.isInteger(edit?.time) &&
    typeof edit.checked === "boolean" &&
    (typeof edit.text === "string" || (edit.text === null && !edit.checked))
  );
}

class EditStore {
  #entries = new Map(); // line key -> {text, checked, time, isSaved}
  #unstoredKeys = new Set();
  #keys;
  #isAvailable = true;

  /** Loads the stored edits of the line `keys`. Calls `onExternalChange(key)` when another tab edits one. */
  constructor(keys, onExternalChange) {
    this.#keys = new Set(keys);
    try {
      for (const key of keys) this.#accept(key, localStorage.getItem(STORAGE_PREFIX + key));
      localStorage.setItem(STORAGE_PREFIX, "");
    } catch {
      this.#isAvailable = false;
    }
    addEventListener("storage", (event) => {
      const key = event.key?.slice(STORAGE_PREFIX.length);
      if (event.key?.startsWith(STORAGE_PREFIX) && this.#accept(key, event.newValue)) onExternalChange(key);
    });
  }

  /** Whether the edits would survive closing the tab. */
  get isPersistent() {
    return this.#isAvailable && !this.#unstoredKeys.size;
  }

  /** The number of lines that changed after the last corrections file was saved. */
  get unsavedCount() {
    let count = 0;
    for (const entry of this.#entries.values()) count += !entry.isSaved;
    return count;
  }

  /** Returns the `edit` object of a line, or null. */
  getEdit(key) {
    const entry = this.#entries.get(key);
    return entry ? { text: entry.text, checked: entry.checked, time: entry.time } : null;
  }

  setEdit(key, text, checked) {
    // The time must increase even if the previous edit came from a computer whose clock is ahead.
    const time = Math.max(Date.now(), (this.#entries.get(key)?.time ?? 0) + 1);
    this.#write(key, { text, checked, time, isSaved: false });
  }

  /** Applies an edit from a corrections file, unless the line has a later one. Returns whether it did. */
  importEdit(key, { text, checked, time }) {
    if (time <= (this.#entries.get(key)?.time ?? 0)) return false;
    this.#write(key, { text, checked, time, isSaved: true });
    return true;
  }

  markSaved() {
    for (const [key, entry] of this.#entries) if (!entry.isSaved) this.#write(key, { ...entry, isSaved: true });
  }

  discardEdits() {
    try {
      for (const key of this.#entries.keys()) localStorage.removeItem(STORAGE_PREFIX + key);
    } catch {
      this.#isAvailable = false;
    }
    this.#entries.clear();
    this.#unstoredKeys.clear();
  }

  #write(key, entry) {
    this.#entries.set(key, entry);
    try {
      localStorage.setItem(STORAGE_PREFIX + key, JSON.stringify(entry));
      this.#unstoredKeys.delete(key);
    } catch {
      this.#unstoredKeys.add(key); // storage is disabled or full
    }
  }

  /** Applies a stored value, unless it is malformed, removed or stale. Returns whether it did. */
  #accept(key, value) {
    if (!this.#keys.has(key)) return false;
    let entry = null;
    try {
      entry = JSON.parse(value);
    } catch {
      return false;
    }
    const current = this.#entries.get(key);
    if (!isValidEdit(entry)) return false;
    if (current && entry.time < current.time) {
      this.#write(key, current); // the other tab had not yet received this edit
      return false;
    }
    this.#entries.set(key, entry);
    return true;
  }
}
