//! Reads on many threads for one consumer, in bounded memory.

use std::ops::ControlFlow;
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::endpoints::aws;

/// Hands on a batch, and says whether more are wanted.
pub type Deliver<'a, T> = dyn FnMut(T) -> ControlFlow<()> + 'a;

/// The readers of one endpoint, which all its tables share.
pub struct Readers {
    count: usize,
    idle: Semaphore,
}

impl Readers {
    pub fn new(count: usize) -> Self {
        Self { count, idle: Semaphore::new(count) }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Does the jobs, and gives `consume` their batches in any order. The first error ends it.
    pub fn gather<J: Sync, T: Send>(
        &self,
        jobs: &[J],
        read: impl Fn(&J, &mut Deliver<T>) -> Result<()> + Sync,
        mut consume: impl FnMut(T) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let waiting = Mutex::new(jobs.iter());
        let next = || waiting.lock().next();
        let abandon = || *waiting.lock() = [].iter();
        thread::scope(|scope| {
            let (sender, batches) = sync_channel(self.count);
            for _ in 0..self.count.min(jobs.len()) {
                let (sender, read) = (sender.clone(), &read);
                scope.spawn(move || {
                    let send = |batch| match sender.send(batch) {
                        Ok(()) => ControlFlow::Continue(()),
                        Err(_) => ControlFlow::Break(()),
                    };
                    while let (_turn, Some(job)) = (aws::wait(self.idle.acquire()), next()) {
                        if let Err(error) = read(job, &mut |batch| send(Ok(batch))) {
                            let _ = send(Err(error));
                        }
                    }
                });
            }
            drop(sender);
            let mut outcomes = batches.into_iter().map(|batch| consume(batch?));
            let last = outcomes.find(|it| !matches!(it, Ok(ControlFlow::Continue(()))));
            abandon();
            last.transpose().map(drop)
        })
    }
}
