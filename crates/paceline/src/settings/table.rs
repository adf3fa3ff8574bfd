//! Every setting, defined once. Fields, builder methods, keys, flags and variables derive from here.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use paceline_core::rate::{Pace, Rate};
use paceline_core::reading::Rule;
use paceline_core::service::Service;

use super::show::Show;
use super::{NetworkVariables, ProxySetting, SettingsError, Share, Value, read};

/// Writes a value that has already been read and checked into its field.
pub(super) type Assign = Arc<dyn Fn(&mut Settings) + Send + Sync>;

/// The sort of value that a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// True or false.
    Bool,
    /// A whole number.
    Count,
    /// Seconds, or text such as `1m30s`.
    Duration,
    /// Bytes, or text such as `10MB`.
    Size,
    /// Text such as `5/s`.
    Rate,
    /// A file or folder.
    Path,
    /// A table that says how to read a response.
    Rule,
    /// Other text.
    Text,
}

/// What is known about one setting.
#[derive(Debug)]
pub struct Definition {
    /// The name of its method, keyword and key.
    pub name: &'static str,
    /// The sort of value it takes.
    pub kind: Kind,
    /// Whether it takes several values, so that giving it twice adds one.
    pub is_list: bool,
    /// Its default, as one would type it.
    pub default: &'static str,
    /// What it does, in a line.
    pub help: &'static str,
    pub(super) read: fn(&Value) -> Result<Assign, String>,
    pub(super) show: fn(&Settings) -> Value,
}

macro_rules! is_list {
    (add) => {
        true
    };
    (set) => {
        false
    };
}

macro_rules! settings {
    ($($verb:ident $name:ident: $type:ty = $default:expr, $kind:ident, $read:expr, $help:literal;)+) => {
        /// The value of every setting, for one host.
        #[derive(Clone)]
        pub struct Settings {
            $(#[doc = $help] pub $name: $type,)+
            pub(crate) network: Arc<NetworkVariables>,
        }

        /// Every setting. Besides these, `config` and `profile` say where to look for more.
        pub static DEFINITIONS: &[Definition] = &[$(Definition {
            name: stringify!($name),
            kind: Kind::$kind,
            is_list: is_list!($verb),
            default: $default,
            help: $help,
            read: |value| {
                let value: $type = $read(value)?;
                Ok(Arc::new(move |settings| settings.$name.clone_from(&value)))
            },
            show: |settings| settings.$name.show(),
        }),+];

        static DEFAULTS: LazyLock<Settings> = LazyLock::new(|| Settings {
            $($name: $read(&Value::from($default)).expect("the table's defaults are valid"),)+
            network: Arc::default(),
        });

        /// Gives a builder one method for each setting. The builder supplies `set` and `add`.
        macro_rules! setting_methods {
            () => {
                $(
                    #[doc = concat!($help, "\n\nThe default is `", $default, "`.")]
                    pub fn $name(self, value: impl Into<crate::settings::Value>) -> Self {
                        self.$verb(stringify!($name), value)
                    }
                )+

                /// The settings file to read in place of the user's `paceline.toml`, or `none`.
                pub fn config(self, path: impl Into<crate::settings::Value>) -> Self {
                    self.set("config", path)
                }

                /// The section of the settings file to apply on top of `[default]`.
                pub fn profile(self, name: impl Into<crate::settings::Value>) -> Self {
                    self.set("profile", name)
                }
            };
        }
        pub(crate) use setting_methods;
    };
}

settings! {
    add rate: Pace = "auto", Rate, read::pace,
        "The limit, such as 5/s or 400/min; auto learns it, and off does not pace. Give it again to add a limit.";
    set burst: u64 = "1", Count, read::count::<_, 1>,
        "How many requests may go at once after idling.";
    set concurrency: u32 = "256", Count, read::count::<_, 1>,
        "Most requests in flight for each budget.";
    set share: Share = "machine", Text, read::share,
        "Who shares a budget: client, process, machine, or a Redis URL.";
    set state_dir: Option<PathBuf> = "none", Path, read::optional(read::path),
        "Where the machine's budgets are kept, in place of a private local folder.";
    set fallback_rate: Option<Rate> = "none", Rate, read::optional(read::request_rate),
        "The local rate at which to go on while Redis is unreachable; with none, callers wait.";
    set service: Option<&'static Service> = "auto", Text, read::service,
        "The preset of limits and rules to use; auto finds it from the URL, and none uses no preset.";
    add rules: Vec<Rule> = "none", Rule, read::rules,
        "Rules that give a verdict from a response's status, headers or body, tried before the preset's.";
    set timeout: Option<Duration> = "30s", Duration, read::optional(read::time_limit),
        "Longest silence from the server. Time in the queue does not count.";
    set connect_timeout: Option<Duration> = "10s", Duration, read::optional(read::time_limit),
        "Longest time to connect, with any proxy and TLS handshake.";
    set max_wait: Option<Duration> = "none", Duration, read::optional(read::duration),
        "Longest time in the queue.";
    set deadline: Option<Duration> = "none", Duration, read::optional(read::time_limit),
        "Longest time for a whole call, with its waits and retries.";
    set max_retries: u32 = "3", Count, read::count::<_, 0>,
        "Most times that a failed request is sent again.";
    set backoff: Duration = "1s", Duration, read::duration,
        "The wait before the first retry. It doubles each time, with jitter.";
    set max_backoff: Duration = "60s", Duration, read::duration,
        "Longest backoff, hold or outage that a request sits out; past it, the request fails at once.";
    set max_elapsed: Option<Duration> = "none", Duration, read::optional(read::duration),
        "Longest total of the waits between attempts.";
    set adaptive: bool = "true", Bool, read::boolean,
        "Slow down after refusals, and grow back.";
    set throttle_hold: Option<Duration> = "none", Duration, read::optional(read::duration),
        "A fixed hold after a refusal that names no wait.";
    set max_hold: Duration = "24h", Duration, read::duration,
        "Longest hold that is stored, whatever the server asks for.";
    set budget: Option<String> = "none", Text, read::optional(read::name),
        "A name for the budget, in place of the host. Hosts given the same name share one budget.";
    add split_by_path: Vec<String> = "none", Text, read::path_prefixes,
        "Path prefixes that each get a budget of their own.";
    set split_by_header: Option<HeaderName> = "none", Text, read::optional(read::header_name),
        "A request header whose every value gets a budget of its own.";
    set per_credential: bool = "true", Bool, read::boolean,
        "Keep holds and quotas apart for each bearer token or API key.";
    set max_redirects: u32 = "10", Count, read::count::<_, 0>,
        "Most redirects to follow; 0 returns the 3xx response.";
    set max_body: u64 = "1GiB", Size, read::size,
        "Largest body to hold in memory or to decompress.";
    set max_queue: usize = "1000000", Count, read::count::<_, 1>,
        "Most requests that may wait for a budget; more are refused.";
    set user_agent: HeaderValue = concat!("paceline/", env!("CARGO_PKG_VERSION")), Text, read::header_value,
        "The User-Agent of requests that set none.";
    set cookies: bool = "false", Bool, read::boolean,
        "Keep the cookies that servers set, and send them back.";
    set http2: bool = "true", Bool, read::boolean,
        "Use HTTP/2 with HTTPS servers that offer it.";
    set ca_bundle: Option<PathBuf> = "none", Path, read::optional(read::path),
        "A PEM file, or a folder of them, with the only certificate authorities to trust.";
    set client_cert: Option<PathBuf> = "none", Path, read::optional(read::path),
        "A PEM file with the certificate chain to present to servers.";
    set client_key: Option<PathBuf> = "none", Path, read::optional(read::path),
        "A PEM file with that certificate's private key, if it is not in the same file.";
    set verify: bool = "true", Bool, read::boolean,
        "Check servers' certificates. Without this, anyone on the network can read and change requests.";
    set proxy: ProxySetting = "environment", Text, read::proxy,
        "An HTTP, HTTPS or SOCKS proxy's URL; none connects directly, and environment obeys the proxy variables.";
}

impl Settings {
    /// Checks what no single value can show.
    pub(crate) fn check(&self) -> Result<(), SettingsError> {
        if self.client_key.is_some() && self.client_cert.is_none() {
            return Err(SettingsError::new("client_key is set, so client_cert must be too"));
        }
        let files = [
            ("ca_bundle", &self.ca_bundle),
            ("client_cert", &self.client_cert),
            ("client_key", &self.client_key),
        ];
        for (name, path) in files {
            if let Some(path) = path
                && let Err(error) = path.metadata()
            {
                return Err(SettingsError::new(format!("{name}: cannot read {}: {error}", path.display())));
            }
        }
        Ok(())
    }
}

impl Default for Settings {
    /// The built-in defaults, as if the environment were empty.
    fn default() -> Self {
        DEFAULTS.clone()
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Settings");
        for definition in DEFINITIONS {
            fields.field(definition.name, &format_args!("{}", (definition.show)(self)));
        }
        fields.finish()
    }
}
