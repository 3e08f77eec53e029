//! The pools that are compared, behind the one generic helper that a service would have.

use crate::common::peer::{Blocking, Job, Ours, Peer, Rayon, Tokio, Work, run};
use serde::{Deserialize, Serialize};

/// What the programmer knows of a task. Only the hand-split pools are told.
#[derive(Clone, Copy, PartialEq)]
pub enum Weight {
    Light,
    Heavy,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Contender {
    Ours,
    Tokio,
    Blocking,
    Rayon,
    /// rayon for the heavy work and tokio for the light.
    Split,
}

impl Contender {
    pub const ALL: [Self; 5] = [
        Self::Ours,
        Self::Tokio,
        Self::Blocking,
        Self::Rayon,
        Self::Split,
    ];
    pub const UNTUNED_PEERS: [Self; 3] = [Self::Tokio, Self::Blocking, Self::Rayon];

    pub fn label(self) -> &'static str {
        match self {
            Self::Ours => "spawn-bounded",
            Self::Tokio => "tokio",
            Self::Blocking => "blocking",
            Self::Rayon => "rayon",
            Self::Split => "split",
        }
    }

    pub async fn offload(self, weight: Weight, work: impl Work<()>) {
        match (self, weight) {
            (Self::Ours, _) => run::<Ours, _>(work).await,
            (Self::Tokio, _) | (Self::Split, Weight::Light) => run::<Tokio, _>(work).await,
            (Self::Blocking, _) => run::<Blocking, _>(work).await,
            (Self::Rayon, _) | (Self::Split, Weight::Heavy) => run::<Rayon, _>(work).await,
        }
    }

    /// Runs a batch of heavy items.
    pub async fn map(self, items: u64, job: impl Job<()>) {
        match self {
            Self::Ours => Ours::map(items, job).await,
            Self::Tokio => Tokio::map(items, job).await,
            Self::Blocking => Blocking::map(items, job).await,
            Self::Rayon | Self::Split => Rayon::map(items, job).await,
        };
    }
}
