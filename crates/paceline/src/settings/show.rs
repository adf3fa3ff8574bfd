//! Settings in their usual spelling, with secrets hidden.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use paceline_core::duration;
use paceline_core::rate::{Pace, Rate};
use paceline_core::reading::Rule;
use paceline_core::service::Service;

use super::{ProxySetting, Share, Value};

pub(super) trait Show {
    fn show(&self) -> Value;
}

macro_rules! shown {
    ($($($type:ty),+ => $show:expr;)+) => {$($(
        impl Show for $type {
            fn show(&self) -> Value {
                let show: fn(&$type) -> Value = $show;
                show(self)
            }
        }
    )+)+};
}

shown! {
    bool, u32, u64, usize => |value| (*value).into();
    String, Pace, Rate, Share, ProxySetting, HeaderName => |value| value.to_string().into();
    PathBuf => |path| path.display().to_string().into();
    HeaderValue => |value| String::from_utf8_lossy(value.as_bytes()).into_owned().into();
    &'static Service => |service| service.name().into();
    Vec<String> => |items| items.clone().into();
    Vec<Rule> => |rules| match rules.len() {
        0 => Value::None,
        1 => "1 rule".into(),
        count => format!("{count} rules").into(),
    };
    Duration => |exact| {
        let short = duration::display(*exact).to_string();
        if duration::parse(&short) == Ok(*exact) { short } else { format!("{}s", exact.as_secs_f64()) }.into()
    };
}

impl<T: Show> Show for Option<T> {
    fn show(&self) -> Value {
        self.as_ref().map_or(Value::None, T::show)
    }
}
