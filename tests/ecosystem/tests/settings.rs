//! Settings through YAML, RON, MessagePack, CBOR and the `config` crate.

use config::{Environment, File, FileFormat};
use serde::Deserialize;
use spawn_bounded::{Config, ConfigPatch, Growth, WhenFull};
use std::time::Duration;

/// What the first release wrote for `first_stored`.
const STORED_YAML: &str = "core_threads: 2
max_threads: 8
queue_capacity: 100
keep_alive: 1m 30s
core_timeout: true
growth: !threshold 0.25
when_full: drop_oldest
";
const STORED_MESSAGE_PACK: &[u8] =
    b"\x97\x02\x08\x64\xa61m 30s\xc3\x81\xa9threshold\xcb\x3f\xd0\0\0\0\0\0\0\xabdrop_oldest";
const STORED_CBOR: &[u8] = b"\xa7lcore_threads\x02kmax_threads\x08nqueue_capacity\x18d\
jkeep_alivef1m 30slcore_timeout\xf5fgrowth\xa1ithreshold\xf94\x00iwhen_fullkdrop_oldest";
const STORED_RON: &str = r#"Config(
    core_threads: Some(2),
    max_threads: 8,
    queue_capacity: 100,
    keep_alive: "1m 30s",
    core_timeout: true,
    growth: threshold(0.25),
    when_full: drop_oldest,
)"#;
/// What it wrote for the defaults.
const STORED_DEFAULT_RON: &str = r#"(max_threads:512,queue_capacity:1024,keep_alive:"10s",core_timeout:false,growth:adaptive,when_full:wait)"#;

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

/// What each of the hand-typed files below means.
fn typed() -> Config {
    Config {
        max_threads: 64,
        queue_capacity: 1_000,
        core_timeout: true,
        growth: Growth::Threshold(0.3),
        when_full: WhenFull::DropOldest,
        max_wait: Some(Duration::from_millis(250)),
        max_bytes: Some(64 << 20),
        ..Config::default()
    }
}

const TYPED_YAML: &str = r#"
pool:
  core-threads: ~
  maxThreads: "64"
  queue-capacity: 1_000
  core-timeout: yes
  growth:
    threshold: 0.3
  when-full: DropOldest
  max-wait: 250ms
  max-bytes: 64Mi
"#;
const TYPED_TOML: &str = r#"
[pool]
MAX_THREADS = "64"
queue-capacity = 1_000
core_timeout = 1
growth = 0.3
when_full = "drop-oldest"
max_wait = "0.25 s"
max_bytes = "64 MiB"
"#;
const TYPED_INI: &str = "
[pool]
MaxThreads = 64
QueueCapacity = 1000
CoreTimeout = True
Growth = 30%
WhenFull = Drop Oldest
MaxWait = 250 ms
MaxBytes = 67108864
";

#[derive(Debug, Deserialize)]
struct Settings<T> {
    pool: T,
}

fn variables(pairs: &[(&str, &str)]) -> Environment {
    let pairs = pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into()));
    Environment::with_prefix("APP")
        .separator("__")
        .source(Some(pairs.collect()))
}

#[test]
fn what_the_first_release_stored_opens_whole() {
    assert_eq!(
        serde_norway::from_str::<Config>(STORED_YAML).unwrap(),
        first_stored()
    );
    assert_eq!(
        rmp_serde::from_slice::<Config>(STORED_MESSAGE_PACK).unwrap(),
        first_stored()
    );
    assert_eq!(
        ciborium::from_reader::<Config, _>(STORED_CBOR).unwrap(),
        first_stored()
    );
    assert_eq!(ron::from_str(STORED_RON), Ok(first_stored()));
    assert_eq!(ron::from_str(STORED_DEFAULT_RON), Ok(Config::default()));
}

#[test]
fn the_enums_can_be_fields_of_the_users_own_settings() {
    let stored = "(threshold(0.25), adaptive, drop_oldest)";
    let expected = (
        Growth::Threshold(0.25),
        Growth::Adaptive,
        WhenFull::DropOldest,
    );
    assert_eq!(ron::from_str(stored), Ok(expected));
    let error = ron::from_str::<Config>("(when_full: drop_newest)").unwrap_err();
    assert!(error.to_string().contains("when_full"), "{error}");
}

#[test]
fn each_format_reads_what_it_wrote() {
    for config in [Config::default(), first_stored(), typed()] {
        let yaml = serde_norway::to_string(&config).unwrap();
        assert_eq!(serde_norway::from_str::<Config>(&yaml).unwrap(), config);
        let packed = rmp_serde::to_vec(&config).unwrap();
        assert_eq!(rmp_serde::from_slice::<Config>(&packed).unwrap(), config);
        let mut cbor = Vec::new();
        ciborium::into_writer(&config, &mut cbor).unwrap();
        assert_eq!(ciborium::from_reader::<Config, _>(&*cbor).unwrap(), config);
        let text = ron::to_string(&config).unwrap();
        assert_eq!(ron::from_str::<Config>(&text).unwrap(), config);
        let patch = ConfigPatch::from(config.clone());
        assert_eq!(ron::from_str(&ron::to_string(&patch).unwrap()), Ok(patch));
        let layered = config::Config::try_from(&config).unwrap();
        assert_eq!(layered.try_deserialize::<Config>().unwrap(), config);
    }
}

#[test]
fn yaml_is_read_as_people_type_it() {
    let read = serde_norway::from_str::<Settings<Config>>;
    assert_eq!(read(TYPED_YAML).unwrap().pool, typed());
    assert_eq!(
        read("pool:\n  # max_threads: 4\n").unwrap().pool,
        Config::default()
    );
    let error = read("pool:\n  keep_alive: 30\n").unwrap_err().to_string();
    assert!(
        error.contains("keep_alive") && error.contains("needs a unit"),
        "{error}"
    );
}

#[test]
fn the_config_crate_reads_files_as_people_type_them() {
    for (text, format) in [
        (TYPED_YAML, FileFormat::Yaml),
        (TYPED_TOML, FileFormat::Toml),
        (TYPED_INI, FileFormat::Ini),
    ] {
        let layers = config::Config::builder().add_source(File::from_str(text, format));
        let settings: Settings<Config> = layers.build().unwrap().try_deserialize().unwrap();
        assert_eq!(settings.pool, typed(), "{format:?}");
    }
}

#[test]
fn the_config_crates_environment_overrides_a_file() {
    let file = File::from_str("[pool]\nmax_threads = 8\nmax_wait = '1s'", FileFormat::Toml);
    let environment = variables(&[
        ("APP__POOL__MAX_THREADS", "64"),
        ("APP__POOL__QUEUE_CAPACITY", "1_000"),
        ("APP__POOL__KEEP_ALIVE", ""),
        ("APP__POOL__CORE_TIMEOUT", "1"),
        ("APP__POOL__GROWTH__THRESHOLD", "0.3"),
        ("APP__POOL__WHEN_FULL", "DROP_OLDEST"),
        ("APP__POOL__MAX_WAIT", "250ms"),
        ("APP__POOL__MAX_BYTES", "64MiB"),
    ]);
    for try_parsing in [false, true] {
        let layers = config::Config::builder()
            .add_source(file.clone())
            .add_source(environment.clone().try_parsing(try_parsing));
        let patch: ConfigPatch = layers.build().unwrap().get("pool").unwrap();
        let mut config = Config::default();
        patch.apply(&mut config);
        assert_eq!(config, typed());
    }
}

#[test]
fn layers_that_spell_a_key_differently_are_refused() {
    let layers = config::Config::builder()
        .add_source(File::from_str("pool.max-threads = 8", FileFormat::Toml))
        .add_source(variables(&[("APP__POOL__MAX_THREADS", "64")]));
    let error = layers.build().unwrap().get::<Config>("pool").unwrap_err();
    assert!(error.to_string().contains("set twice"), "{error}");
}

#[test]
fn settings_can_be_flattened_into_the_users_own() {
    #[derive(Deserialize)]
    struct Service {
        port: u16,
        #[serde(flatten)]
        pool: Config,
    }
    let yaml = "port: 80\nmax-threads: 64\nwhenFull: Reject\n";
    let Service { port, pool } = serde_norway::from_str(yaml).unwrap();
    assert_eq!(
        (port, pool.max_threads, pool.when_full),
        (80, 64, WhenFull::Reject)
    );
}
