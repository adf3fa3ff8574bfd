//! A request's URL, which is parsed only if it has to be.
//!
//! Most URLs are already written as the parser would write them, and sending one needs only its origin and
//! its target. Seeing that is much less work than parsing.

use std::net::Ipv4Addr;
use std::ops::Deref;
use std::sync::OnceLock;

use url::{Position, Url};

/// An http or https URL. It dereferences to the [`Url`], and its own methods never parse.
#[derive(Clone)]
pub struct Address(Form);

#[derive(Clone)]
enum Form {
    Plain { text: String, path_at: usize, parsed: OnceLock<Box<Url>> },
    Parsed(Url),
}

impl Address {
    /// `text` as an address, if parsing it would certainly change nothing. Otherwise it is handed back.
    pub(crate) fn plain<T: AsRef<str> + Into<String>>(text: T) -> Result<Self, T> {
        match plain_path_at(text.as_ref()) {
            Some(path_at) => Ok(Self(Form::Plain { text: text.into(), path_at, parsed: OnceLock::new() })),
            None => Err(text),
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        match &self.0 {
            Form::Plain { text, .. } => text,
            Form::Parsed(url) => url.as_str(),
        }
    }

    /// Everything before the path.
    pub(crate) fn before_path(&self) -> &str {
        match &self.0 {
            Form::Plain { text, path_at, .. } => &text[..*path_at],
            Form::Parsed(url) => &url[..Position::BeforePath],
        }
    }

    /// The path and the query.
    pub(crate) fn target(&self) -> &str {
        match &self.0 {
            Form::Plain { text, path_at, .. } => &text[*path_at..],
            Form::Parsed(url) => &url[Position::BeforePath..Position::AfterQuery],
        }
    }

    pub(crate) fn path(&self) -> &str {
        let target = self.target();
        &target[..target.bytes().position(|byte| byte == b'?').unwrap_or(target.len())]
    }

    pub(crate) fn without_fragment(&self) -> &str {
        &self.as_str()[..self.before_path().len() + self.target().len()]
    }

    pub(crate) fn has_userinfo(&self) -> bool {
        matches!(&self.0, Form::Parsed(url) if !url.username().is_empty() || url.password().is_some())
    }

    pub(crate) fn to_mut(&mut self) -> &mut Url {
        if matches!(self.0, Form::Plain { .. }) {
            self.0 = Form::Parsed(parse(self.as_str()));
        }
        let Form::Parsed(url) = &mut self.0 else { unreachable!("it has just been parsed") };
        url
    }
}

impl From<Url> for Address {
    fn from(url: Url) -> Self {
        Self(Form::Parsed(url))
    }
}

impl Deref for Address {
    type Target = Url;

    fn deref(&self) -> &Url {
        match &self.0 {
            Form::Plain { text, parsed, .. } => parsed.get_or_init(|| parse(text).into()),
            Form::Parsed(url) => url,
        }
    }
}

fn parse(plain: &str) -> Url {
    Url::parse(plain).expect("a plain URL is valid")
}

/// Where the path starts, if `text` is plain. Any doubt is left to the parser.
fn plain_path_at(text: &str) -> Option<usize> {
    let (rest, default_port) = text
        .strip_prefix("https://")
        .zip(Some(443))
        .or_else(|| text.strip_prefix("http://").zip(Some(80)))?;
    let (host, mut rest) = split_run(rest, |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))?;
    if let Some(after) = rest.strip_prefix(':') {
        let port;
        (port, rest) = split_run(after, |byte| byte.is_ascii_digit())?;
        port.parse::<u16>().ok().filter(|number| *number != default_port && !port.starts_with('0'))?;
    }
    (is_plain_host(host) && is_plain_target(rest.as_bytes())).then(|| text.len() - rest.len())
}

fn split_run(text: &str, is_in_run: impl Fn(u8) -> bool) -> Option<(&str, &str)> {
    text.split_at_checked(text.bytes().position(|byte| !is_in_run(byte))?)
}

/// A host that ends in a number is an IPv4 address, however it is spelled, and `xn--` starts Punycode.
fn is_plain_host(host: &str) -> bool {
    match host.as_bytes().rsplit(|byte| *byte == b'.').next() {
        Some([b'a'..=b'z', ..]) => !host.as_bytes().windows(2).any(|pair| pair == b"--"),
        _ => host.parse::<Ipv4Addr>().is_ok(),
    }
}

/// Nothing in it needs escaping, and no segment could be `.` or `..`, even escaped.
fn is_plain_target(target: &[u8]) -> bool {
    let is_kept =
        |byte: u8| matches!(byte, b'a'..=b'z' | b'?'..=b'Z' | b'('..=b';' | b'$'..=b'&' | b'=' | b'_');
    let may_be_dots = |(before, byte): (&u8, &u8)| (*before == b'/') & ((*byte == b'.') | (*byte == b'%'));
    // With no early exit, these loops take many bytes at a time.
    target.starts_with(b"/")
        && target.iter().fold(true, |all, byte| all & is_kept(*byte))
        && !target.iter().zip(&target[1..]).fold(false, |any, pair| any | may_be_dots(pair))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_reads_as_parsed(plain: &Address) {
        let text = plain.as_str();
        let parsed = Address::from(Url::parse(text).expect(text));
        let parts = |it: &Address| {
            [it.as_str(), it.before_path(), it.target(), it.path(), it.without_fragment()].map(str::to_owned)
        };
        assert_eq!(parts(plain), parts(&parsed));
        assert_eq!((plain.path(), parsed.has_userinfo()), (Url::path(&parsed), false), "{text}");
    }

    #[test]
    fn everyday_urls_are_plain() {
        for text in [
            "https://api.example.org/",
            "http://127.0.0.1:8080/items/1?name=a+b&limit=10",
            "https://a-1.example/compound/name/1%2C2-dichloroethane/property/JSON",
        ] {
            assert_reads_as_parsed(&Address::plain(text).expect(text));
        }
    }

    #[test]
    fn no_character_that_the_parser_changes_is_plain() {
        for character in ('\0'..='\u{ff}').map(String::from) {
            for form in
                ["http://a*b/", "http://a.*/", "http://a:8*/", "http://a/*", "http://a/b*/c", "http://a/?*"]
            {
                Address::plain(form.replace('*', &character)).iter().for_each(assert_reads_as_parsed);
            }
        }
    }

    #[test]
    fn whatever_is_taken_for_plain_reads_the_same_when_parsed() {
        let schemes = ["http://", "https://", "HTTP://", "http:/"];
        let hosts = ["a", "b", ".", ".", "-", "xn--", "0x", "1", "127.0.0", ".1", "0", "256", "é", "u@"];
        let ports = ["", "", "", ":", ":80", ":443", ":080", ":0", ":8080", ":65536"];
        let paths =
            ["/", "/", "a", "..", ".", "%2e", "%2E", "%", "\\", " ", "?", "#", "@", ":", "'", "c:", "|"];
        let (mut dice, mut plain) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let mut some = |pieces: &[&str], count: std::ops::RangeInclusive<usize>| -> String {
                (0..dice.usize(count)).map(|_| pieces[dice.usize(..pieces.len())]).collect()
            };
            let start = [some(&schemes, 1..=1), some(&hosts, 0..=4), some(&ports, 1..=1)].concat();
            if let Ok(address) = Address::plain(format!("{start}/{}", some(&paths, 0..=4))) {
                assert_reads_as_parsed(&address);
                plain += 1;
            }
        }
        assert!(plain > 1000, "only {plain} were plain");
    }
}
