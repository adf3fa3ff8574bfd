//! `--paginate`: follows a row from page to page.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::header::LINK;
use paceline::{Error, Response};
use url::Url;

use super::fetch::{Ending, Fetcher, answer};
use super::watch::Watch;
use crate::batch::json;
use crate::batch::request::{Call, Secrets, credential_pairs};
use crate::batch::results::{Answer, Outcome};
use crate::batch::select::Pointer;

const DEFAULT_MAX_PAGES: u32 = 1000;
/// A row's pages are held in memory until the last has come.
const MAX_ROW_BYTES: usize = 256 << 20;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Pages")]
pub(crate) struct PageFlags {
    /// Follow each row to its last page, by `Link: rel=next` or by the URL at a JSON pointer
    #[arg(long, value_name = "link|POINTER", num_args = 0..=1, default_missing_value = "link", value_parser = parse_next)]
    paginate: Option<Next>,
    /// The pointer leads to a cursor, which is sent as this query parameter
    #[arg(long, value_name = "NAME", requires = "paginate")]
    page_param: Option<String>,
    /// Keep only this many pages of a row [default: a row with more than 1000 fails]
    #[arg(long, value_name = "N", requires = "paginate", value_parser = clap::value_parser!(u32).range(1..))]
    max_pages: Option<u32>,
}

#[derive(Clone)]
enum Next {
    Link,
    At(Pointer),
}

fn parse_next(text: &str) -> Result<Next> {
    if text.eq_ignore_ascii_case("link") { Ok(Next::Link) } else { text.parse().map(Next::At) }
}

impl PageFlags {
    pub(crate) fn is_on(&self) -> bool {
        self.paginate.is_some()
    }

    /// Where the next page is named, unless that is in a header.
    pub(crate) fn pointer(&self) -> Option<&Pointer> {
        match &self.paginate {
            Some(Next::At(pointer)) => Some(pointer),
            _ => None,
        }
    }

    /// Differs whenever these flags could give a row other pages.
    pub(crate) fn identity(&self) -> String {
        let next = match &self.paginate {
            None => return String::new(),
            Some(Next::Link) => "link",
            Some(Next::At(pointer)) => pointer.as_str(),
        };
        format!(
            "pages {next} {} {}",
            self.page_param.as_deref().unwrap_or_default(),
            self.max_pages.unwrap_or(0)
        )
    }

    /// The URL of the page after `page`, if there is one.
    fn next_url(&self, page: &Response) -> Result<Option<Url>> {
        let Some(Next::At(pointer)) = &self.paginate else {
            let mut links = page.headers().get_all(LINK).iter();
            let target = links.find_map(|links| next_link(str::from_utf8(links.as_bytes()).ok()?));
            return target
                .map(|target| page.url().join(target).context("its next link is not a URL"))
                .transpose();
        };
        let found = pointer.find(&page.text()).filter(|found| !matches!(&**found, "null" | "false" | "\"\""));
        let Some(found) = found else { return Ok(None) };
        let value = json::string(&found).unwrap_or(found.as_str().into());
        let Some(name) = &self.page_param else {
            ensure!(
                value.starts_with(['/', '?', '.']) || value.contains("://") || value.contains('?'),
                "{} holds no URL: if it is a cursor, name its query parameter with --page-param",
                pointer.as_str()
            );
            return page.url().join(&value).map(Some).context("its next link is not a URL");
        };
        let mut next = page.url().clone();
        let others = page.url().query_pairs().filter(|(key, _)| key != name);
        next.query_pairs_mut().clear().extend_pairs(others).append_pair(name, &value);
        Ok(Some(next))
    }
}

/// The target of the `rel=next` link in a `Link` header (RFC 8288).
fn next_link(mut header: &str) -> Option<&str> {
    loop {
        let (target, rest) = header.split_once('<')?.1.split_once('>')?;
        let mut quoting = json::Quoting::default();
        let mut unquoted = |c: char, wanted: char| {
            quoting.pass(c);
            c == wanted && !quoting.inside
        };
        let parameters;
        (parameters, header) = rest.split_once(|c| unquoted(c, ',')).unwrap_or((rest, ""));
        let mut pairs = parameters.split(|c| unquoted(c, ';')).filter_map(|pair| pair.split_once('='));
        let relations =
            pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("rel")).map_or("", |(_, value)| value);
        if relations.split([' ', '"']).any(|relation| relation.eq_ignore_ascii_case("next")) {
            return Some(target.trim());
        }
    }
}

/// The request for a later page. It has the first page's keys on the same origin, and none on another.
fn follow(first: &Call, mut next: Url, secrets: &Secrets) -> Result<Call> {
    let home = Url::parse(&first.url)?;
    if next.origin() != home.origin() {
        // The parser has escaped the keys in a link, so they are looked for in that form too.
        let has_key =
            |url: &str| credential_pairs(url).any(|(_, key)| next.as_str().contains(&format!("={key}")));
        ensure!(
            !(secrets.appear_in(next.as_str()) || has_key(&first.url) || has_key(home.as_str())),
            "its next link would carry a key to another origin"
        );
        // A relative link inherits userinfo only within its origin, but a server could also copy it.
        let _ = (next.set_username(""), next.set_password(None));
        return Ok(Call { url: next.into(), costs: first.costs.clone(), ..Call::default() });
    }
    let _ = (next.set_username(home.username()), next.set_password(home.password()));
    // Many servers leave the key out of their links.
    for (name, value) in home.query_pairs() {
        let is_key = paceline::redact::is_credential(&name) || secrets.appear_in(&value);
        if is_key && !next.query_pairs().any(|(known, _)| known == name) {
            next.query_pairs_mut().append_pair(&name, &value);
        }
    }
    Ok(Call { url: next.into(), ..first.clone() })
}

impl Fetcher {
    pub(super) async fn paginate(
        &self,
        first: &Call,
        watch: &Arc<Watch>,
        secrets: &Secrets,
    ) -> Result<Ending, Error> {
        if first.method != http::Method::GET {
            return Ok(Answer::failure(Outcome::Invalid, "--paginate follows only GET requests").into());
        }
        let mut page = self.request(first).watch(watch.clone()).send().await?;
        let mut whole = Answer { later_pages: Some(Vec::new()), ..answer(&page, secrets) };
        let (mut seen, mut size) = (HashSet::from([page.url().to_string()]), page.bytes().len());
        let fail = |whole: Answer, outcome, error: String| {
            Ok(Answer { outcome, error: Some(error), ..whole }.into())
        };
        for number in 1.. {
            let next = self
                .pages
                .next_url(&page)
                .and_then(|url| url.map(|url| follow(first, url, secrets)).transpose());
            let call = match next {
                Ok(Some(call)) if seen.insert(call.url.clone()) => call,
                Ok(Some(_)) => {
                    return fail(
                        whole,
                        Outcome::Fatal,
                        format!("page {number} leads back to an earlier page"),
                    );
                }
                Ok(None) => break,
                Err(error) => return fail(whole, Outcome::Fatal, format!("page {number}: {error:#}")),
            };
            whole.truncated =
                number >= self.pages.max_pages.unwrap_or(DEFAULT_MAX_PAGES) || size > MAX_ROW_BYTES;
            if whole.truncated && self.pages.max_pages == Some(number) {
                break;
            } else if whole.truncated {
                let limit = format!("{DEFAULT_MAX_PAGES} pages or {} MiB", MAX_ROW_BYTES >> 20);
                return fail(whole, Outcome::Exhausted, format!("it has more than {limit}: set --max-pages"));
            }
            page = match self.request(&call).watch(watch.clone()).send().await {
                Ok(page) => page,
                // The row exists, so a missing page is a failure and not an absence.
                Err(error) if error.kind() == paceline::ErrorKind::NotFound => {
                    return fail(whole, Outcome::Fatal, format!("page {} was not found", number + 1));
                }
                Err(error) => return Err(error),
            };
            let Answer { body: Some(body), attempts, .. } = answer(&page, secrets) else {
                return fail(whole, Outcome::Decode, format!("page {} is not text", number + 1));
            };
            (whole.attempts, size) = (whole.attempts + attempts, size + body.len());
            whole.later_pages.get_or_insert_default().push(body);
        }
        Ok(whole.into())
    }
}

#[cfg(test)]
mod tests {
    use super::next_link;

    #[test]
    fn the_next_link_is_found_among_others() {
        for (header, next) in [
            (r#"</a?x=1,2>; rel="prev", </b;c>; rel="next""#, Some("/b;c")),
            ("</b>;REL=Next", Some("/b")),
            (r#"</a>; title="x, <y>; rel=next"; rel=last, </b>; rel="first next""#, Some("/b")),
            (r#"</a>; rel="next-archive""#, None),
            ("<unclosed; rel=next", None),
        ] {
            assert_eq!(next_link(header), next, "{header}");
        }
    }
}
