//! Named background threads.

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().name(name.into()).spawn(work).expect("a thread can be started");
}

/// Lets the application go first. On Linux a priority belongs to one thread.
pub fn yield_to_application() {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10);
}
