//! Wakes threads when there may be work for them, and when the run ends.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Some work becomes due with time alone, and a cutover is asked for from outside.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Bell {
    state: Mutex<Rung>,
    changed: Condvar,
}

#[derive(Default)]
struct Rung {
    times: u64,
    stopped: bool,
}

impl Bell {
    pub fn ring(&self) {
        self.state.lock().times += 1;
        self.changed.notify_all();
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.ring();
    }

    /// What to give [`Self::wait`] after looking for work, or nothing if the run has ended.
    pub fn listen(&self) -> Option<u64> {
        let state = self.state.lock();
        (!state.stopped).then_some(state.times)
    }

    /// Waits a short while, unless it rings or has since `heard`.
    pub fn wait(&self, heard: u64) {
        self.changed.wait_while_for(&mut self.state.lock(), |it| it.times == heard, LONGEST_WAIT);
    }

    /// Waits that long, and says whether the run goes on.
    pub fn sleep(&self, time: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |it| !it.stopped, time);
        !state.stopped
    }
}
