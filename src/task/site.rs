//! Sites: a closure's type together with the location that submitted it.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::any::{TypeId, type_name};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::panic::Location;
use std::sync::{Mutex, PoisonError};

/// One source of tasks. A program has as many as its code has, so they are never freed.
#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) id: SiteId,
    pub(crate) location: &'static Location<'static>,
    /// Its closures are trait objects or function pointers, so one says little about the next.
    pub(crate) is_type_erased: bool,
    closure: TypeId,
    type_name: &'static str,
}

/// Numbers the sites of the process from 0, so that a pool can keep its own records in a `Vec`.
pub(crate) type SiteId = usize;

impl Site {
    /// The site of closures of type `F` that are submitted at `location`.
    #[inline]
    pub(crate) fn of<F: 'static>(location: &'static Location<'static>) -> &'static Self {
        const SLOTS: usize = 32;
        thread_local!(static RECENT: [Cell<Option<&'static Site>>; SLOTS] = const { [const { Cell::new(None) }; SLOTS] });

        let closure = TypeId::of::<F>();
        let slot = FxBuildHasher.hash_one((closure, std::ptr::from_ref(location))) as usize % SLOTS;
        let is_it = |site: &&Self| site.closure == closure && std::ptr::eq(site.location, location);
        RECENT
            .with(|recent| recent[slot].get())
            .filter(is_it)
            .unwrap_or_else(|| {
                let site = Self::find(closure, type_name::<F>(), location);
                RECENT.with(|recent| recent[slot].set(Some(site)));
                site
            })
    }

    /// Each thread has a table of its own, so that programs with many sites share no lock.
    fn find(
        closure: TypeId,
        type_name: &'static str,
        location: &'static Location<'static>,
    ) -> &'static Self {
        type Cache = FxHashMap<(TypeId, usize), &'static Site>;
        thread_local!(static SEEN: RefCell<Cache> = RefCell::default());

        let key = (closure, std::ptr::from_ref(location).addr());
        if let Ok(Some(site)) = SEEN.try_with(|seen| seen.borrow().get(&key).copied()) {
            return site;
        }
        let site = Self::register(closure, type_name, location);
        let _ = SEEN.try_with(|seen| seen.borrow_mut().insert(key, site));
        site
    }

    #[cold]
    fn register(
        closure: TypeId,
        type_name: &'static str,
        location: &'static Location<'static>,
    ) -> &'static Self {
        // One call in the source can have several `Location`s, so these are compared by value.
        type Registry = BTreeMap<(TypeId, Location<'static>), &'static Site>;
        static REGISTRY: Mutex<Registry> = Mutex::new(BTreeMap::new());

        let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        let id = registry.len();
        registry.entry((closure, *location)).or_insert_with(|| {
            Box::leak(Box::new(Self {
                id,
                location,
                is_type_erased: ["alloc::boxed::Box<dyn ", "fn("]
                    .iter()
                    .any(|it| type_name.starts_with(it)),
                closure,
                type_name,
            }))
        })
    }

    /// The function that the closure was written in.
    pub(crate) fn function(&self) -> &'static str {
        self.type_name.trim_end_matches("::{{closure}}")
    }

    /// One of as many sites as a test needs.
    #[cfg(all(test, not(spawn_bounded_loom)))]
    pub(crate) fn numbered(id: SiteId) -> &'static Self {
        static SITES: std::sync::LazyLock<Vec<Site>> = std::sync::LazyLock::new(|| {
            let site = |id: SiteId| Site {
                id,
                location: Location::caller(),
                is_type_erased: false,
                closure: TypeId::of::<()>(),
                type_name: "test",
            };
            (0..1_000).map(site).collect()
        });
        &SITES[id]
    }
}
