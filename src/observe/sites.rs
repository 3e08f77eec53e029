//! Who uses a pool: its counts and times by site.

#[cfg(feature = "serde")]
use super::stats::seconds;
use crate::task::Site;
use std::fmt;
use std::ops::Deref;
use std::panic::Location;
use std::time::Duration;

/// What a pool has learnt of a site's tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Nature {
    /// None of them has ended yet.
    #[default]
    Unknown,
    /// Most are short, or they are mostly asleep. They do not wait behind heavy tasks.
    Light,
    /// Most compute for half a millisecond or more. About one runs for each CPU.
    Heavy,
}

/// One site's use of a pool since the pool was built. A site is a closure's type together with the
/// location that submits it, so the callers of one generic helper are told apart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct SiteStats {
    /// The function that the closure was written in.
    pub function: &'static str,
    /// The call that submits it.
    #[cfg_attr(feature = "serde", serde(serialize_with = "as_text"))]
    pub location: &'static Location<'static>,
    /// Whether its tasks are light or heavy now.
    pub nature: Nature,
    /// Its tasks that are running.
    pub running: usize,
    /// Its tasks that hold a permit and wait for a thread.
    pub queued: usize,
    /// Its tasks that wait for a permit.
    pub waiting: usize,
    /// The age of its oldest task that is queued or waiting.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "oldest_wait_seconds", serialize_with = "seconds")
    )]
    pub oldest_wait: Duration,
    /// Its tasks that ran and returned.
    pub completed: u64,
    /// Its tasks that ran and panicked.
    pub panicked: u64,
    /// Its tasks that were aborted, expired or shut down before they started.
    pub cancelled: u64,
    /// Those of `cancelled` that expired.
    pub expired: u64,
    /// Its calls that were refused or displaced.
    pub rejected: u64,
    /// The mean time from a call to its start, or to its expiry.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "mean_wait_seconds", serialize_with = "seconds")
    )]
    pub mean_wait: Duration,
    /// The longest such time.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "max_wait_seconds", serialize_with = "seconds")
    )]
    pub max_wait: Duration,
    /// The mean time that a task held its thread.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "mean_run_time_seconds", serialize_with = "seconds")
    )]
    pub mean_run_time: Duration,
    /// The longest such time.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "max_run_time_seconds", serialize_with = "seconds")
    )]
    pub max_run_time: Duration,
}

#[cfg(feature = "serde")]
fn as_text<S: serde::Serializer>(
    location: &Location<'_>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(location)
}

impl SiteStats {
    pub(crate) fn new(site: &Site) -> Self {
        Self {
            function: site.function(),
            location: site.location,
            nature: Nature::Unknown,
            running: 0,
            queued: 0,
            waiting: 0,
            oldest_wait: Duration::ZERO,
            completed: 0,
            panicked: 0,
            cancelled: 0,
            expired: 0,
            rejected: 0,
            mean_wait: Duration::ZERO,
            max_wait: Duration::ZERO,
            mean_run_time: Duration::ZERO,
            max_run_time: Duration::ZERO,
        }
    }

    fn cells(&self) -> [String; COLUMNS.len()] {
        let time = |time: Duration| format!("{time:.1?}");
        [
            format!("{:?}", self.nature).to_lowercase(),
            self.running.to_string(),
            self.queued.to_string(),
            self.waiting.to_string(),
            time(self.oldest_wait),
            self.completed.to_string(),
            self.panicked.to_string(),
            self.cancelled.to_string(),
            self.rejected.to_string(),
            time(self.mean_wait),
            time(self.max_wait),
            time(self.mean_run_time),
            time(self.max_run_time),
        ]
    }
}

const COLUMNS: [&str; 13] = [
    "nature",
    "running",
    "queued",
    "waiting",
    "oldest",
    "completed",
    "panicked",
    "cancelled",
    "rejected",
    "mean wait",
    "max wait",
    "mean run",
    "max run",
];

/// The sites of a pool, from [`Pool::sites`](crate::Pool::sites). It is a slice of [`SiteStats`],
/// and prints as a table.
///
/// The sites with the most unfinished tasks come first, and then those that have run for longest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
pub struct SiteTable(Vec<SiteStats>);

impl SiteTable {
    pub(crate) fn new(mut sites: Vec<SiteStats>) -> Self {
        sites.sort_by_key(|site| {
            let run_time =
                site.mean_run_time.as_nanos() * u128::from(site.completed + site.panicked);
            std::cmp::Reverse((site.running + site.queued + site.waiting, run_time))
        });
        Self(sites)
    }
}

impl Deref for SiteTable {
    type Target = [SiteStats];

    fn deref(&self) -> &[SiteStats] {
        &self.0
    }
}

impl IntoIterator for SiteTable {
    type Item = SiteStats;
    type IntoIter = std::vec::IntoIter<SiteStats>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Display for SiteTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row_of = |site: &SiteStats| {
            (
                site.cells(),
                format!("{} at {}", site.function, site.location),
            )
        };
        let header = (COLUMNS.map(str::to_owned), "site".to_owned());
        let rows: Vec<_> = [header]
            .into_iter()
            .chain(self.iter().map(row_of))
            .collect();
        let width_of = |column: usize| {
            rows.iter()
                .map(|(cells, _)| cells[column].chars().count())
                .max()
        };
        let widths: Vec<usize> = (0..COLUMNS.len()).filter_map(width_of).collect();
        for (cells, site) in &rows {
            for (cell, width) in cells.iter().zip(&widths) {
                write!(f, "{cell:>width$}  ")?;
            }
            writeln!(f, "{site}")?;
        }
        Ok(())
    }
}
