//! `paceline mock`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use paceline_core::duration;
use paceline_core::rate::{Rate, Unit};
use paceline_mock::{Answer, Dialect, Limit, Server};

use crate::exit::Exit;
use crate::logging;

/// A sliding window remembers each request in it, at 16 bytes apiece.
const LARGEST_SLIDING_WINDOW: f64 = 1e7;

/// Run a rate-limited server to try clients against
#[derive(clap::Args)]
pub(crate) struct Args {
    /// What the server allows, such as 20/s; repeat it for several limits at once
    #[arg(long, value_name = "RATE", required = true)]
    limit: Vec<Rate>,
    /// Where to listen; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// How requests are counted [default: bucket with --burst, else sliding]
    #[arg(long)]
    kind: Option<Kind>,
    /// How many requests a bucket or nginx admits at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    burst: Option<u64>,
    /// Refused requests spend the allowance too
    #[arg(long)]
    count_refusals: bool,
    /// What replies say about the limit
    #[arg(long, default_value = "retry-after")]
    dialect: Headers,
    /// The status of a refusal
    #[arg(long, default_value = "429", value_parser = clap::value_parser!(u16).range(200..600))]
    status: u16,
    /// How long each reply takes, such as 200ms
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    latency: Option<Duration>,
    /// The share of admitted requests that get a 500, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value = "0")]
    failures: f64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    /// At most so many in any window
    Sliding,
    /// At most so many in each consecutive window
    Fixed,
    /// A token bucket
    Bucket,
    /// The leaky bucket of nginx's limit_req
    Nginx,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Headers {
    /// Nothing
    Silent,
    /// Retry-After on a refusal
    RetryAfter,
    /// RateLimit and RateLimit-Policy
    Ietf,
    /// X-RateLimit-Limit, -Remaining and -Reset
    XRatelimit,
    /// x-ratelimit-*-requests, with the time to a full bucket
    FullAgain,
}

impl From<Headers> for Dialect {
    fn from(headers: Headers) -> Self {
        match headers {
            Headers::Silent => Self::Silent,
            Headers::RetryAfter => Self::RetryAfter,
            Headers::Ietf => Self::Ietf,
            Headers::XRatelimit => Self::XRateLimit,
            Headers::FullAgain => Self::FullAgain,
        }
    }
}

impl Args {
    fn limit(&self, rate: &Rate) -> anyhow::Result<Limit> {
        ensure!(rate.unit() == Unit::REQUESTS, "--limit {rate}: the mock counts only requests");
        let kind = self.kind.unwrap_or(if self.burst.is_some() { Kind::Bucket } else { Kind::Sliding });
        let burst = self.burst.unwrap_or(1);
        let limit = match kind {
            Kind::Bucket => Limit::bucket(rate.per_second(), burst),
            Kind::Nginx => Limit::leaky(rate.per_second(), burst - 1),
            Kind::Sliding | Kind::Fixed => {
                ensure!(self.burst.is_none(), "--burst needs --kind bucket or --kind nginx");
                // A window holds whole requests, so 2.5/s becomes 2 in 0.8 s.
                let count = rate.amount().floor().max(1.0);
                let window = rate.window().mul_f64(count / rate.amount());
                ensure!(
                    kind == Kind::Fixed || count <= LARGEST_SLIDING_WINDOW,
                    "--limit {rate}: a sliding window holds at most {LARGEST_SLIDING_WINDOW}; use --kind fixed"
                );
                if kind == Kind::Fixed {
                    Limit::fixed(count as u64, window)
                } else {
                    Limit::sliding(count as u64, window)
                }
            }
        };
        Ok(if self.count_refusals { limit.counting_refusals() } else { limit })
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    ensure!((0.0..=1.0).contains(&args.failures), "--failures is a share from 0 to 1, not {}", args.failures);
    let mut builder = Server::builder()
        .listen(args.listen)
        .counts_only()
        .dialect(args.dialect.into())
        .refusal_status(args.status)
        .latency(args.latency.unwrap_or_default())
        .failing(args.failures, Answer::text("a failure, as asked for\n").with_status(500));
    for rate in &args.limit {
        builder = builder.limit(args.limit(rate)?);
    }
    let server = builder.try_start().with_context(|| format!("cannot listen on {}", args.listen))?;
    writeln!(io::stdout(), "{}", server.url(""))?;

    // It runs until a signal ends the process: there is nothing to save.
    let mut before = (0, 0);
    loop {
        std::thread::sleep(Duration::from_secs(1));
        let (count, refused) = (server.count(), server.refused());
        if count > before.0 {
            let (arrived, over) = (count - before.0, refused - before.1);
            logging::line(&format!("{arrived} requests, {over} refused (in all {count}, {refused} refused)"));
        }
        before = (count, refused);
    }
}
