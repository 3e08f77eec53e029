//! Settings: bad ones, extreme ones, stored ones and those from the environment.

use crate::support::*;
use spawn_bounded::{Config, Growth, Load, Pool, WhenFull};
use std::time::Duration;

/// The first stored format. Every later release must read it as it stands.
const STORED: &str = r#"core_threads = 2
max_threads = 8
queue_capacity = 100
keep_alive = "1m 30s"
core_timeout = true
when_full = "drop_oldest"

[growth]
threshold = 0.25
"#;

fn unusual() -> Config {
    Config {
        core_threads: Some(2),
        max_threads: 8,
        queue_capacity: 100,
        keep_alive: Duration::from_secs(90),
        core_timeout: true,
        growth: Growth::Threshold(0.25),
        when_full: WhenFull::DropOldest,
        ..Config::default()
    }
}

const UNUSUAL_VARIABLES: [(&str, &str); 7] = [
    ("SPAWN_BOUNDED_CORE_THREADS", "2"),
    ("SPAWN_BOUNDED_MAX_THREADS", " 8\r"),
    ("SPAWN_BOUNDED_QUEUE_CAPACITY", "100"),
    ("SPAWN_BOUNDED_KEEP_ALIVE", "90s"),
    ("SPAWN_BOUNDED_CORE_TIMEOUT", "true"),
    ("SPAWN_BOUNDED_GROWTH", "0.25"),
    ("SPAWN_BOUNDED_WHEN_FULL", "drop_oldest"),
];

#[apply(guarded)]
fn a_bad_setting_is_an_error_that_names_the_field_and_its_value() {
    let threshold = |share| Pool::builder().growth(Growth::Threshold(share));
    for (builder, expected) in [
        (limits(0, 1), "max_threads = 0"),
        (limits(2, 1).core_threads(3), "core_threads = 3"),
        (threshold(f64::NAN), "growth = Threshold(NaN)"),
        (threshold(-0.1), "growth = Threshold(-0.1)"),
        (threshold(1.5), "growth = Threshold(1.5)"),
        (Pool::builder().max_bytes(0), "max_bytes = 0"),
        (Pool::builder().tenant_share(f64::NAN), "tenant_share = NaN"),
        (Pool::builder().tenant_share(-0.1), "tenant_share = -0.1"),
        (Pool::builder().tenant_share(1.5), "tenant_share = 1.5"),
        (Pool::builder().name("a\0b"), "name = \"a\\0b\""),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[apply(guarded)]
async fn extreme_settings_simply_work() {
    for keep_alive in [Duration::ZERO, Duration::MAX, 24 * 365 * 100 * HOUR] {
        for growth in [Growth::Adaptive, Growth::Threshold(0.0)] {
            let pool = limits(usize::MAX, usize::MAX)
                .keep_alive(keep_alive)
                .growth(growth)
                .core_timeout(true);
            let pool = pool
                .stall_after(Duration::MAX)
                .long_task_after(Duration::MAX)
                .build()
                .unwrap();
            drop(Gate::holding(&pool, 4));
            pool.reconfigure(|config| config.core_threads = Some(usize::MAX))
                .unwrap();
            assert_eq!(pool.spawn_bounded(|| 1).await.unwrap(), 1);
            pool.shutdown();
            pool.terminated().await;
        }
    }
}

#[apply(guarded)]
fn an_unset_core_stays_derived() {
    let pool = Pool::builder().build().unwrap();
    let cpus = std::thread::available_parallelism().unwrap().get();
    assert_eq!(pool.config().effective_core_threads(), cpus.min(512));
    pool.reconfigure(|config| config.max_threads = 1).unwrap();
    let stored: Config = toml::from_str(&toml::to_string(&pool.config()).unwrap()).unwrap();
    assert_eq!(
        (stored.core_threads, stored.effective_core_threads()),
        (None, 1)
    );
}

#[apply(guarded)]
fn the_stored_form_reads_and_writes() {
    assert_eq!(toml::from_str::<Config>(STORED).unwrap(), unusual());
    assert_eq!(
        toml::from_str(&toml::to_string(&unusual()).unwrap()),
        Ok(unusual())
    );
    let defaults = r#"{"max_threads":512,"queue_capacity":1024,"keep_alive":"10s","core_timeout":false,"growth":"adaptive","when_full":"wait","when_abandoned":"run","strict_order":false,"tenant_share":1.0}"#;
    assert_eq!(serde_json::to_string(&Config::default()).unwrap(), defaults);
    assert_eq!(
        serde_json::from_str::<Config>("{}").unwrap(),
        Config::default()
    );
    let extreme = Config {
        max_threads: usize::MAX,
        keep_alive: Duration::MAX,
        ..unusual()
    };
    assert_eq!(
        serde_json::from_str::<Config>(&serde_json::to_string(&extreme).unwrap()).unwrap(),
        extreme
    );
    assert!(
        toml::from_str::<Config>("max_thread = 1")
            .unwrap_err()
            .to_string()
            .contains("`max_thread`")
    );
}

#[apply(guarded)]
fn the_environment_sets_the_default_pool_only() {
    if !passed_alone(&UNUSUAL_VARIABLES) {
        assert_eq!(Pool::global().config(), unusual());
        assert_eq!(Pool::builder().build().unwrap().config(), Config::default());
    }
}

#[apply(guarded)]
fn build_global_wins_over_the_environment_and_works_once() {
    if !passed_alone(&UNUSUAL_VARIABLES) {
        Pool::builder()
            .name("mine")
            .max_threads(3)
            .build_global()
            .unwrap();
        assert!(
            Pool::builder()
                .build_global()
                .unwrap_err()
                .to_string()
                .contains("exists already")
        );
        assert_eq!(
            Pool::global().config(),
            Config {
                max_threads: 3,
                ..unusual()
            }
        );
        let thread =
            futures::executor::block_on(spawn_bounded::spawn_bounded(std::thread::current));
        assert_eq!(thread.unwrap().name(), Some("mine-0"));
    }
}

#[apply(guarded)]
fn installing_a_default_pool_after_its_first_use_is_an_error() {
    spawn_bounded::spawn_blocking(|| ());
    assert!(Pool::builder().build_global().is_err());
}

#[apply(guarded)]
fn a_bad_variable_is_named_with_its_value() {
    if is_alone() {
        eprintln!(
            "as an error: {}",
            Pool::builder().build_global().unwrap_err()
        );
        Pool::global();
    }
    for (suffix, value) in [
        ("MAX_THREADS", "many"),
        ("MAX_THREADS", "0"),
        ("KEEP_ALIVE", "17"),
        ("GROWTH", "2.5"),
        ("WHEN_FULL", "no"),
    ] {
        let name = format!("SPAWN_BOUNDED_{suffix}");
        let errors = String::from_utf8(rerun_alone(&[(&name, value)]).unwrap().stderr).unwrap();
        assert_eq!(
            errors
                .lines()
                .filter(|line| line.contains(&name) && line.contains(value))
                .count(),
            2,
            "{errors}"
        );
    }
}

#[apply(guarded)]
fn sizing_follows_littles_law_with_twofold_headroom() {
    let load = Load {
        tasks_per_second: 2_000.0,
        mean_task_time: 20 * MS,
        burst: 50,
        pause: 100 * MS,
    };
    let limits = |load: Load| {
        load.to_config()
            .map(|it| (it.core_threads, it.max_threads, it.queue_capacity))
    };
    assert_eq!(limits(load), Ok((Some(40), 80, 500)));
    assert_eq!(limits(Load::default()), Ok((Some(1), 2, 0)));
    assert_eq!(
        limits(Load {
            tasks_per_second: 1e300,
            ..load
        }),
        Ok((Some(usize::MAX), usize::MAX, usize::MAX))
    );
    for tasks_per_second in [-1.0, f64::NAN, f64::INFINITY] {
        assert!(
            limits(Load {
                tasks_per_second,
                ..load
            })
            .unwrap_err()
            .to_string()
            .contains("tasks_per_second")
        );
    }
}
