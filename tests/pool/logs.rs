//! Capturing what the pool logs.

use std::sync::{Arc, Mutex};
use tracing::{Dispatch, Level};
use tracing_subscriber::fmt::format::FmtSpan;

/// What a formatting subscriber wrote.
#[derive(Clone, Default)]
pub struct Written(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Written {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }
    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Written {
    pub fn subscriber(&self, level: Level) -> Dispatch {
        let written = self.clone();
        let format = tracing_subscriber::fmt()
            .with_ansi(false)
            .without_time()
            .with_span_events(FmtSpan::CLOSE);
        format
            .with_max_level(level)
            .with_writer(move || written.clone())
            .finish()
            .into()
    }

    pub fn lines_with(&self, part: &str) -> Vec<String> {
        let text = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
        text.lines()
            .filter(|line| line.contains(part))
            .map(str::to_owned)
            .collect()
    }
}
