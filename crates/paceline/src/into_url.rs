//! Reading the caller's URL.

use url::Url;

use crate::Error;
use crate::address::Address;

/// A URL, or text that is one.
pub trait IntoUrl {
    /// The URL, or an [`Invalid`](crate::ErrorKind::Invalid) error that does not repeat the text.
    fn into_url(self) -> Result<Url, Error>;

    /// The same, as a request keeps it.
    #[doc(hidden)]
    fn into_address(self) -> Result<Address, Error>
    where
        Self: Sized,
    {
        self.into_url().map(Address::from)
    }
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

fn parse(text: &str) -> Result<Url, Error> {
    match Url::parse(text) {
        Ok(url) => url.into_url(),
        Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err(Error::invalid("the URL must start with http:// or https://"))
        }
        Err(error) => Err(Error::invalid(format_args!("the URL is not valid: {error}"))),
    }
}

macro_rules! from_text {
    ($($type:ty),+) => {$(
        impl IntoUrl for $type {
            fn into_url(self) -> Result<Url, Error> {
                parse(&self)
            }

            fn into_address(self) -> Result<Address, Error> {
                Address::plain(self).or_else(|text| parse(&text).map(Address::from))
            }
        }
    )+};
}

from_text!(&str, &String, String);
