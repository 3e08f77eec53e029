//! Settings: bad ones, extreme ones, stored ones and those from the environment.

use crate::logs::Written;
use crate::support::*;
use spawn_bounded::{Config, ConfigPatch, Growth, Load, Pool, WhenAbandoned, WhenFull};
use std::time::Duration;
use tracing::Level;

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

/// The same settings, as the first release wrote them in JSON.
const STORED_JSON: &str = r#"{"core_threads":2,"max_threads":8,"queue_capacity":100,"keep_alive":"1m 30s","core_timeout":true,"growth":{"threshold":0.25},"when_full":"drop_oldest"}"#;

fn first_stored() -> Config {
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

/// No setting has its default.
fn unusual() -> Config {
    Config {
        when_abandoned: WhenAbandoned::Abort,
        strict_order: true,
        max_wait: Some(250 * MS),
        max_bytes: Some(64 << 20),
        tenant_share: 0.5,
        ..first_stored()
    }
}

const UNUSUAL_VARIABLES: [(&str, &str); 12] = [
    ("SPAWN_BOUNDED_CORE_THREADS", "2"),
    ("SPAWN_BOUNDED_MAX_THREADS", " 8\r"),
    ("SPAWN_BOUNDED_QUEUE_CAPACITY", "100"),
    ("SPAWN_BOUNDED_KEEP_ALIVE", "90s"),
    ("SPAWN_BOUNDED_CORE_TIMEOUT", "true"),
    ("SPAWN_BOUNDED_GROWTH", "0.25"),
    ("SPAWN_BOUNDED_WHEN_FULL", "drop_oldest"),
    ("SPAWN_BOUNDED_WHEN_ABANDONED", "Abort"),
    ("SPAWN_BOUNDED_STRICT_ORDER", "1"),
    ("spawn_bounded_max_wait", "250ms"),
    ("SPAWN_BOUNDED_MAX_BYTES", "\"64MiB\""),
    ("SPAWN_BOUNDED_TENANT_SHARE", "50%"),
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
                .max_wait(keep_alive.max(HOUR))
                .max_bytes(1)
                .tenant_share(0.0)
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
    assert_eq!(toml::from_str::<Config>(STORED).unwrap(), first_stored());
    assert_eq!(
        serde_json::from_str::<Config>(STORED_JSON).unwrap(),
        first_stored()
    );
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
        max_wait: Some(Duration::ZERO),
        max_bytes: Some(usize::MAX),
        tenant_share: 1e-300,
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
fn the_builder_sets_every_setting() {
    let pool = limits(8, 100)
        .core_threads(2)
        .keep_alive(90_000 * MS)
        .core_timeout(true)
        .growth(Growth::Threshold(0.25))
        .when_full(WhenFull::DropOldest)
        .when_abandoned(WhenAbandoned::Abort)
        .strict_order(true)
        .max_wait(250 * MS)
        .max_bytes(64 << 20)
        .tenant_share(0.5);
    assert_eq!(pool.build().unwrap().config(), unusual());
}

/// Reads one setting as text, as a TOML string, and as a bare TOML value if it is one.
fn read_every_way(key: &str, text: &str) -> Vec<Result<ConfigPatch, String>> {
    let mut patch = ConfigPatch::default();
    let set = patch.set(key, text).map_err(|error| error.to_string());
    let files = [format!("{key} = {text:?}"), format!("{key} = {text}")];
    let files = files.iter().filter(|it| it.parse::<toml::Table>().is_ok());
    let stored = files.map(|file| toml::from_str(file).map_err(|it| it.message().to_owned()));
    stored.chain([set.map(|()| patch)]).collect()
}

#[apply(guarded)]
fn every_usual_spelling_gives_the_same_setting() {
    type Edit = fn(&mut Config);
    let cases: &[(&str, &[&str], Edit)] = &[
        (
            "max_threads",
            &["1000", "1_000", "+1000", "'1000'", " 1000\r"],
            |it| it.max_threads = 1_000,
        ),
        ("Max-Threads", &["64"], |it| it.max_threads = 64),
        ("queueCapacity", &["0"], |it| it.queue_capacity = 0),
        ("CORE_THREADS", &["none", "Auto", "null"], |it| {
            it.core_threads = None
        }),
        (
            "core_timeout",
            &["false", "False", "0", "no", "OFF"],
            |it| it.core_timeout = false,
        ),
        ("core_timeout", &["true", "True", "1", "yes", "on"], |it| {
            it.core_timeout = true
        }),
        (
            "keep_alive",
            &["1m", "60s", "60 Seconds", "1 MIN", "60_000MS"],
            |it| it.keep_alive = 60_000 * MS,
        ),
        ("keep_alive", &["0", "0s"], |it| {
            it.keep_alive = Duration::ZERO
        }),
        ("growth", &["adaptive", "ADAPTIVE"], |it| {
            it.growth = Growth::Adaptive
        }),
        (
            "growth",
            &["0.3", "0,3", "30%", "Threshold(0.3)", "threshold=0.3"],
            |it| it.growth = Growth::Threshold(0.3),
        ),
        ("growth", &["1", "1.0"], |it| {
            it.growth = Growth::Threshold(1.0)
        }),
        ("when_full", &["Reject", "REJECT"], |it| {
            it.when_full = WhenFull::Reject
        }),
        ("when_full", &["drop-oldest", "DropOldest"], |it| {
            it.when_full = WhenFull::DropOldest
        }),
        ("when-abandoned", &["Run"], |it| {
            it.when_abandoned = WhenAbandoned::Run
        }),
        ("max_wait", &["1.5s", "1s 500ms"], |it| {
            it.max_wait = Some(1_500 * MS)
        }),
        ("max_wait", &["None", "off", "false", "unlimited"], |it| {
            it.max_wait = None
        }),
        (
            "max_bytes",
            &["10 MB", "10mb", "10_000_000", "10_000kB"],
            |it| it.max_bytes = Some(10_000_000),
        ),
        ("max_bytes", &["1.5GiB", "1536Mi", "1610612736 B"], |it| {
            it.max_bytes = Some(3 << 29)
        }),
        ("max_bytes", &["none"], |it| it.max_bytes = None),
        ("tenant_share", &["0.25", ".25", "25 %"], |it| {
            it.tenant_share = 0.25
        }),
        ("max_threads", &["", " "], |_| ()),
    ];
    for (key, spellings, edit) in cases {
        for patch in spellings.iter().flat_map(|text| read_every_way(key, text)) {
            let patch = patch.unwrap();
            for base in [unusual(), Config::default()] {
                let (mut found, mut expected) = (base.clone(), base);
                patch.apply(&mut found);
                edit(&mut expected);
                assert_eq!(found, expected, "{key}: {patch:?}");
            }
        }
    }
}

#[apply(guarded)]
fn an_unreadable_or_ambiguous_value_is_refused_with_its_key_and_the_cause() {
    for (key, text, cause) in [
        ("keep_alive", "1M", "`M` is ambiguous"),
        ("max_wait", "1h 30M", "`M` is ambiguous"),
        ("keep_alive", "30", "needs a unit"),
        ("keep_alive", "-1s", "expected a time"),
        ("keep_alive", "none", "expected a time"),
        ("max_wait", "0", "0 is ambiguous"),
        ("max_threads", "2.000", "point or comma"),
        ("max_threads", "2,000", "point or comma"),
        ("max_threads", "-1", "whole number"),
        ("max_threads", "true", "whole number"),
        (
            "max_threads",
            "99999999999999999999999999999999999999999",
            "too large",
        ),
        ("max_bytes", "64M", "one letter is ambiguous"),
        ("max_bytes", "1.024", "point or comma"),
        ("max_bytes", "1,500 MB", "expected a size"),
        ("max_bytes", "64 МБ", "expected a size"),
        ("strict_order", "2", "`true` or `false`"),
        ("growth", "threshold", "between 0 and 1"),
        ("when_full", "drop", "`drop_oldest`"),
        (
            "max_thread",
            "1",
            "expected one of core_threads, max_threads",
        ),
    ] {
        for read in read_every_way(key, text) {
            let error = read.unwrap_err();
            assert!(error.contains(key) && error.contains(cause), "{error}");
        }
    }
    for (json, cause) in [
        (r#"{"max_threads": 1, "max-threads": 2}"#, "set twice"),
        (r#"{"max_threads": null}"#, "max_threads"),
        (r#"{"max_threads": [1]}"#, "one value for max_threads"),
        (
            r#"{"growth": {"threshold": 1, "adaptive": null}}"#,
            "one value for growth",
        ),
        (r#"{"a\nb": 1}"#, r"`a\nb`"),
        ("[1, 2]", "a table of pool settings"),
    ] {
        let error = serde_json::from_str::<Config>(json)
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[apply(guarded)]
fn a_policy_in_the_users_own_settings_takes_the_same_spellings() {
    let read = serde_json::from_str(r#"["Drop-Oldest", 0.3, {"threshold": 1}, "ABORT"]"#);
    let expected = (
        WhenFull::DropOldest,
        Growth::Threshold(0.3),
        Growth::Threshold(1.0),
        WhenAbandoned::Abort,
    );
    assert_eq!(read.ok(), Some(expected));
}

#[apply(guarded)]
fn a_patch_changes_only_the_keys_that_it_names() {
    let json = r#"{"queue_capacity": 7, "max_wait": null}"#;
    let patch: ConfigPatch = serde_json::from_str(json).unwrap();
    let expected = Config {
        queue_capacity: 7,
        max_wait: None,
        ..unusual()
    };
    let builder = || Pool::builder().config(unusual());
    let pool = builder().build().unwrap();
    pool.reconfigure(|config| patch.apply(config)).unwrap();
    assert_eq!(pool.config(), expected);
    assert_eq!(
        builder().patch(patch.clone()).build().unwrap().config(),
        expected
    );

    let stored = toml::to_string(&patch).unwrap();
    assert_eq!(stored, "queue_capacity = 7\nmax_wait = \"none\"\n");
    assert_eq!(toml::from_str(&stored), Ok(patch));
}

#[apply(guarded)]
fn the_manual_lists_every_setting_and_its_variable() {
    let manual = include_str!("../../docs/configuring.md");
    for key in toml::Table::try_from(unusual()).unwrap().keys() {
        let variable = format!("`SPAWN_BOUNDED_{}`", key.to_uppercase());
        assert!(
            manual.contains(&format!("| `{key}` |")) && manual.contains(&variable),
            "{key}"
        );
    }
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

/// The lines that the calling test, run alone with these variables, writes to standard error.
fn standard_error(variables: &[(&str, &str)]) -> Vec<String> {
    let output = rerun_alone(variables).unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{errors}");
    errors.lines().map(str::to_owned).collect()
}

#[apply(guarded)]
fn a_bad_variable_is_reported_once_and_its_setting_keeps_the_default() {
    if is_alone() {
        let written = Written::default();
        tracing::dispatcher::set_global_default(written.subscriber(Level::WARN)).unwrap();
        let error = Config::from_env().unwrap_err();
        assert_eq!(Pool::builder().build_global(), Err(error.clone()));

        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(Pool::global))));
        let expected = Config {
            queue_capacity: 3,
            ..Config::default()
        };
        assert_eq!(Pool::global().config(), expected);
        let log = written.lines_with("ERROR");
        assert!(
            matches!(&log[..], [line] if line.contains(&error.to_string())),
            "{log:?}"
        );
        return;
    }
    for (suffix, value) in [
        ("MAX_THREADS", "many"),
        ("MAX_THREADS", "0"),
        ("CORE_THREADS", "513"),
        ("KEEP_ALIVE", "30"),
        ("GROWTH", "2.5"),
        ("WHEN_FULL", "no"),
        ("WHEN_FULL", "two\nlines"),
        ("MAX_BYTES", "0"),
        ("TENANT_SHARE", "NaN"),
    ] {
        let name = format!("SPAWN_BOUNDED_{suffix}");
        let lines = standard_error(&[(&name, value), ("SPAWN_BOUNDED_QUEUE_CAPACITY", "3")]);
        let value = value.escape_debug().to_string();
        assert!(
            matches!(&lines[..], [line] if line.contains(&name) && line.contains(&value)),
            "{lines:?}"
        );
    }
}

#[apply(guarded)]
fn a_misspelt_variable_gets_one_warning() {
    if is_alone() {
        let written = Written::default();
        tracing::dispatcher::set_global_default(written.subscriber(Level::WARN)).unwrap();
        assert_eq!(Pool::global().config(), Config::default());
        assert_eq!(written.lines_with("SPAWN_BOUNDED_MAX_THREAD ").len(), 1);
        assert_eq!(Config::from_env(), Ok(Config::default()));
        return;
    }
    let lines = standard_error(&[
        ("SPAWN_BOUNDED_MAX_THREAD", "4"),
        ("SPAWN_BOUNDED_GROWTH", ""),
    ]);
    assert!(
        matches!(&lines[..], [line] if line.contains("SPAWN_BOUNDED_MAX_THREAD ")),
        "{lines:?}"
    );
}

#[apply(guarded)]
fn two_variables_for_one_setting_must_agree() {
    if !passed_alone(&[
        ("SPAWN_BOUNDED_MAX_THREADS", "4"),
        ("SPAWN_BOUNDED_MAXTHREADS", "5"),
    ]) {
        let error = Config::from_env().unwrap_err().to_string();
        assert!(
            error.contains("MAX_THREADS=4") && error.contains("MAXTHREADS=5"),
            "{error}"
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
