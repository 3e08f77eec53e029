//! Does what the scheduler decided, with no lock held.

use super::{Engine, discard};
use crate::error::RefusalKind;
use crate::observe::Event;
use crate::sched::{Duties, Duty, Sighting, Suspects};
use crate::task::{Flag, wake};
use crate::unwind::contain;
use std::sync::Arc;

impl Engine {
    pub(super) fn perform(self: &Arc<Self>, mut duties: Duties) {
        // Threads first: the user code in other duties may block, even on a task of this pool.
        duties.retain(|duty| {
            match duty {
                Duty::Unpark(thread) => thread.parker.unpark(),
                Duty::Launch(seat) => self.launch(*seat),
                Duty::Alarm(chore, at) => self.set_alarm(*chore, *at),
                _ => return true,
            }
            false
        });
        for duty in duties {
            contain(|| self.perform_for_user(duty));
        }
    }

    fn perform_for_user(self: &Arc<Self>, duty: Duty) {
        match duty {
            Duty::Notify(waiter) => wake(waiter.take_waker()),
            Duty::Deliver(mut wakes) => wakes.deliver(),
            Duty::HandBack(waiter) => {
                waiter.header.close_trace("shut_down");
                waiter.header.raise(Flag::REFUSED);
                wake(waiter.take_waker());
                waiter.header.close_link();
            }
            Duty::Discard(task, error) => discard(&task, error),
            Duty::ReportRejection { task, displaced } => {
                self.events
                    .emit_rejection(&self.setup.name, || Event::Rejected {
                        name: task.header.name().map(str::to_owned),
                        location: task.header.location,
                        displaced,
                        reason: RefusalKind::Full,
                    })
            }
            Duty::Emit(event) => self.emit(&event),
            Duty::Investigate(suspects) => self.investigate(&suspects),
            Duty::Terminate => {
                self.publish_metrics();
                self.events.end();
                self.desk.close();
                self.terminated.cancel();
            }
            Duty::Unpark(_) | Duty::Launch(_) | Duty::Alarm(..) => {}
        }
    }

    pub(crate) fn emit(&self, event: &Event) {
        self.events.emit(&self.setup.name, event);
    }

    fn investigate(self: &Arc<Self>, suspects: &Suspects) {
        for link in suspects.running.iter().filter_map(|seen| seen.task.link) {
            link.retry_guard();
        }
        for task in Sighting::describe_all(&suspects.long) {
            self.emit(&Event::LongRunning(task));
        }
        let Some(in_line) = suspects.standstill else {
            return;
        };
        if suspects
            .running
            .iter()
            .all(|seen| seen.thread.is_blocked() != Some(false))
        {
            self.change(|scheduler, _| scheduler.note_stall_reported());
            let holders = Sighting::describe_all(&suspects.running);
            self.emit(&Event::Stalled { in_line, holders });
        }
    }
}
