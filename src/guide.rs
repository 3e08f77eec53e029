//! The manual: one topic a page.

/// The first definition of a link wins, so these replace the pages' links to each other's files.
macro_rules! pages {
    ($($page:ident)*) => {$(
        /// [observability]: crate::guide::observability
        /// [overload]: crate::guide::overload
        /// [shutdown]: crate::guide::shutdown
        ///
        #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
        pub mod $page {}
    )*};
}

pages!(migrating configuring overload shutdown observability adapters);

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
