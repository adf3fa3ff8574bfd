//! `paceline get`.

mod output;

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use paceline::{Body, Client, ClientBuilder, ErrorKind, HeaderMap, Method, RequestBuilder, Response};

use crate::exit::{self, Exit};
use crate::flags::SettingFlags;
use crate::signals::drop_on_signal;
use output::Output;

/// Send one request, paced and retried, and print the response
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The URL
    url: String,
    /// The method [default: GET, or POST if there is a body]
    #[arg(short = 'X', long, visible_alias = "request")]
    method: Option<String>,
    /// Add a header, written as 'Name: value'
    #[arg(short = 'H', long)]
    header: Vec<String>,
    /// Send this body as a form, unless a header gives its type; @FILE reads a file, and @- standard input
    #[arg(short, long, value_name = "BODY", action = clap::ArgAction::Append, allow_hyphen_values = true)]
    data: Vec<String>,
    /// Send this body as JSON; @FILE and @- work here too
    #[arg(long, value_name = "BODY", conflicts_with = "data")]
    json: Option<String>,
    /// Write to this file, which appears only once it is whole
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Put the status line and headers before the body
    #[arg(short, long)]
    include: bool,
    /// Write the body as it arrives; rules then do not see it
    #[arg(short = 'N', long)]
    stream: bool,
    /// Say that a POST or PATCH is safe to send again
    #[arg(long)]
    idempotent: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    let client = ClientBuilder::from_config(args.settings.config()?).build()?;
    let fetch = Fetch::new(&args, client)?;
    // Opened first, so that no request is spent on an answer that cannot be kept.
    let output = Output::open(args.output.as_deref())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = match output {
        Output::File { .. } => runtime.block_on(drop_on_signal(fetch.write_to(output)))?,
        Output::Direct(_) => runtime.block_on(fetch.write_to(output)),
    };
    // A name lookup that has timed out cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_background();
    let Err(error) = outcome else { return Ok(Exit::Done) };
    let failure = error.downcast_ref::<paceline::Error>();
    if let Some(response) = failure.and_then(paceline::Error::response) {
        // The server's explanation is shown, but never takes the place of a good file.
        let _ = write_whole(response, args.include, &mut Output::standard());
    }
    let is_invalid = failure.is_some_and(|failure| failure.kind() == ErrorKind::Invalid);
    Ok(exit::after(&error, if is_invalid { Exit::Usage } else { Exit::Failed }))
}

struct Fetch<'a> {
    args: &'a Args,
    client: Client,
    method: Method,
    headers: HeaderMap,
    body: Body,
}

impl<'a> Fetch<'a> {
    fn new(args: &'a Args, client: Client) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        for line in &args.header {
            let (name, value) =
                read_header(line).context("write each header on one line, as 'Name: value'")?;
            headers.try_append(name, value)?;
        }
        let (body, content_type) = match (&args.json, &args.data[..]) {
            (Some(json), _) => (Some(read_body(json)?), "application/json"),
            (None, []) => (None, ""),
            (None, [data]) => (Some(read_body(data)?), FORM),
            (None, fields) => {
                anyhow::ensure!(
                    !fields.iter().any(|field| field.starts_with('@')),
                    "@FILE must be the only --data"
                );
                (Some(fields.join("&").into()), FORM)
            }
        };
        if body.is_some() {
            headers.try_entry(CONTENT_TYPE)?.or_insert(HeaderValue::from_static(content_type));
        }
        let method = match &args.method {
            Some(method) => method.to_ascii_uppercase().parse()?,
            None if body.is_some() => Method::POST,
            None => Method::GET,
        };
        Ok(Self { args, client, method, headers, body: body.unwrap_or_default() })
    }

    fn request(&self) -> RequestBuilder {
        let request = self.client.request(self.method.clone(), &self.args.url);
        let request = request.headers(self.headers.clone()).body(self.body.clone());
        if self.args.idempotent { request.idempotent(true) } else { request }
    }

    async fn write_to(&self, mut output: Output) -> anyhow::Result<()> {
        let settings = self.client.settings(&self.args.url)?;
        // A rule may find a refusal in the body of a 200, and can only do so if the body is read first.
        let has_rules = settings.service.is_some() || !settings.rules.is_empty();
        let streams = self.args.stream || (self.args.output.is_some() && !has_rules);
        if !streams {
            write_whole(&self.request().send().await?, self.args.include, &mut output)?;
            return output.finish();
        }
        // The library cannot retry a stream that it has begun to hand over, but a file can be started again.
        let may_repeat = output.can_restart() && (self.args.idempotent || self.method.is_idempotent());
        let (mut retries, started) = (if may_repeat { settings.max_retries } else { 0 }, Instant::now());
        loop {
            let time_left = || settings.deadline.map(|deadline| deadline.saturating_sub(started.elapsed()));
            let mut response =
                time_left().into_iter().fold(self.request(), RequestBuilder::deadline).stream().await?;
            write_head(&response, self.args.include, &mut output)?;
            let broken = loop {
                match response.chunk().await {
                    Ok(Some(chunk)) => output.write(&chunk)?,
                    Ok(None) => return output.finish(),
                    Err(error) => break error,
                }
            };
            if retries == 0
                || broken.kind() == ErrorKind::Decode
                || time_left().is_some_and(|left| left.is_zero())
            {
                return Err(broken.into());
            }
            tracing::warn!("{}; starting again", broken.message());
            retries -= 1;
            output.restart()?;
        }
    }
}

const FORM: &str = "application/x-www-form-urlencoded";

fn read_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, HeaderValue::from_bytes(value.trim().as_bytes()).ok()?))
}

/// A pipe is read into memory, so that a retry can send it again.
fn read_body(text: &str) -> anyhow::Result<Body> {
    match text.strip_prefix('@') {
        None => Ok(text.to_owned().into()),
        Some("-") => {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
            Ok(bytes.into())
        }
        Some(path) if std::path::Path::new(path).is_file() => Ok(Body::file(path)),
        Some(path) => Ok(std::fs::read(path).with_context(|| format!("cannot read {path}"))?.into()),
    }
}

fn write_whole(response: &Response, include: bool, output: &mut Output) -> anyhow::Result<()> {
    write_head(response, include, output)?;
    output.write(response.bytes())
}

/// In the form that `curl -i` prints and `paceline explain` reads.
fn write_head<B>(response: &Response<B>, include: bool, output: &mut Output) -> anyhow::Result<()> {
    if !include {
        return Ok(());
    }
    let (status, mut head) = (response.status(), Vec::new());
    write!(
        head,
        "{:?} {} {}\r\n",
        response.version(),
        status.as_str(),
        status.canonical_reason().unwrap_or("")
    )?;
    for (name, value) in response.headers() {
        head.extend([name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    output.write(&head)
}
