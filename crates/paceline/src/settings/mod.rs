//! Settings, from arguments, the environment, a TOML file and presets.
//!
//! [`Options`] is one layer of values. [`Config`] stacks the layers, and gives the [`Settings`]
//! that apply to a host. [`DEFINITIONS`] lists every setting.
//!
//! ```
//! use paceline::settings::{Config, Options};
//!
//! let mut arguments = Options::default();
//! arguments.set("rate", "5 per second")?;
//! let config = Config::load_from(arguments, [("PACELINE_MAX_RETRIES", "7")])?;
//! let settings = config.for_host("api.example.org", None, None);
//! assert_eq!((&*settings.rate.to_string(), settings.max_retries), ("5/s", 7));
//! # Ok::<(), paceline::settings::SettingsError>(())
//! ```

mod config;
mod environment;
mod error;
mod file;
mod options;
mod places;
mod read;
mod show;
mod table;
mod value;

pub use config::{Config, Explained, Source};
pub(crate) use environment::NetworkVariables;
pub use error::SettingsError;
pub use options::Options;
pub use places::{ProxySetting, Share};
pub(crate) use table::setting_methods;
pub use table::{DEFINITIONS, Definition, Kind, Settings};
pub use value::Value;
