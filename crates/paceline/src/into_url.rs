//! Reading the caller's URL.

use std::cell::RefCell;

use url::{ParseError, Position, Url};

use crate::Error;

/// A URL, or text that is one.
pub trait IntoUrl {
    /// The URL, or an [`Invalid`](crate::ErrorKind::Invalid) error that does not repeat the text.
    fn into_url(self) -> Result<Url, Error>;
}

impl IntoUrl for Url {
    fn into_url(self) -> Result<Url, Error> {
        match self.scheme() {
            "http" | "https" => Ok(self),
            _ => Err(Error::invalid("the URL must start with http:// or https://")),
        }
    }
}

impl IntoUrl for &Url {
    fn into_url(self) -> Result<Url, Error> {
        self.clone().into_url()
    }
}

impl IntoUrl for &str {
    fn into_url(self) -> Result<Url, Error> {
        match parse(self) {
            Ok(url) => url.into_url(),
            Err(url::ParseError::RelativeUrlWithoutBase) => {
                Err(Error::invalid("the URL must start with http:// or https://"))
            }
            Err(error) => Err(Error::invalid(format_args!("the URL is not valid: {error}"))),
        }
    }
}

impl IntoUrl for &String {
    fn into_url(self) -> Result<Url, Error> {
        self.as_str().into_url()
    }
}

impl IntoUrl for String {
    fn into_url(self) -> Result<Url, Error> {
        self.as_str().into_url()
    }
}

/// [`Url::parse`], spared the host when it is the same as last time on this thread. The host is most of the work.
fn parse(text: &str) -> Result<Url, ParseError> {
    thread_local!(static LAST: RefCell<Option<Url>> = const { RefCell::new(None) });
    LAST.with_borrow_mut(|last| {
        if let Some(last) = last
            && let Some(path) = text.strip_prefix(&last[..Position::BeforePath])
            // Any other start could be read as more of the host, or as a new one.
            && matches!(path.as_bytes(), [b'/', next, ..] if next.is_ascii_alphanumeric())
        {
            return last.join(path);
        }
        let url = Url::parse(text)?;
        *last = matches!(url.scheme(), "http" | "https").then(|| url.clone());
        Ok(url)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_reads_the_same_whatever_came_before() {
        let origins = [
            "http://a.example",
            "http://a.example:81",
            "https://me:pw@a.example",
            "HTTP://A.example",
            "data:x",
        ];
        let pieces = ["/", "/", "a", "..", ".", "%2e", "\\", "\t", " ", "?", "#", "@", ":", "é", "b.example"];
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut text = origins[dice.usize(..origins.len()).min(dice.usize(..origins.len()))].to_owned();
            text.push_str(["/a", "/", ""][dice.usize(..3)]);
            text.extend((0..dice.usize(..6)).map(|_| pieces[dice.usize(..pieces.len())]));
            assert_eq!(parse(&text), Url::parse(&text), "{text:?}");
        }
    }
}
