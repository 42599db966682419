//! A value that is set once and can be waited for.

use parking_lot::{Condvar, Mutex};
use std::time::Duration;

pub struct Latch<T> {
    value: Mutex<Option<T>>,
    set: Condvar,
}

impl<T> Default for Latch<T> {
    fn default() -> Self {
        Self { value: Mutex::new(None), set: Condvar::new() }
    }
}

impl<T: Clone> Latch<T> {
    /// The first value stays.
    pub fn set(&self, value: T) {
        self.value.lock().get_or_insert(value);
        self.set.notify_all();
    }

    pub fn get(&self) -> Option<T> {
        self.value.lock().clone()
    }

    pub fn wait_for(&self, wait: Duration) -> Option<T> {
        let mut value = self.value.lock();
        self.set.wait_while_for(&mut value, |value| value.is_none(), wait);
        value.clone()
    }

    pub fn wait(&self) -> T {
        self.wait_for(Duration::MAX).expect("the wait has no end")
    }
}
