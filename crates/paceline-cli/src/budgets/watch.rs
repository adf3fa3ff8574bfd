//! `paceline status --watch`: the table, live, over a graph of one budget's rate.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Axis, Block, Chart, Dataset, GraphType, Table, TableState};
use ratatui::{DefaultTerminal, Frame, symbols};

use super::sample::{Row, Sample};
use super::table;
use crate::logging;

const REFRESH: Duration = Duration::from_millis(500);

/// A rate is measured over this many refreshes, so that a slow one does not flicker.
const SMOOTHING: usize = 4;

const GRAPH_SECONDS: f64 = 60.0;
const SAMPLES_KEPT: usize = 120 + SMOOTHING;

pub(super) async fn run(
    first: Sample,
    take: impl AsyncFn() -> Result<Sample, paceline::Error>,
) -> anyhow::Result<()> {
    // A warning would be drawn over the table. The footer says what is wrong instead.
    let _muted = logging::around_writes(|_, _| ());
    let watched = watch(&mut ratatui::try_init()?, View::new(first), take).await;
    ratatui::restore();
    watched
}

async fn watch(
    terminal: &mut DefaultTerminal,
    mut view: View,
    take: impl AsyncFn() -> Result<Sample, paceline::Error>,
) -> anyhow::Result<()> {
    let mut due = Instant::now() + REFRESH;
    loop {
        terminal.draw(|frame| view.draw(frame))?;
        if !event::poll(due.saturating_duration_since(Instant::now()))? {
            view.add(take().await);
            due = Instant::now() + REFRESH;
        } else if let Some(key) = event::read()?.as_key_press_event() {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                KeyCode::Up | KeyCode::Char('k') => view.step(-1),
                KeyCode::Down | KeyCode::Char('j') => view.step(1),
                _ => {}
            }
        }
    }
}

struct View {
    /// Oldest first, and never empty.
    samples: VecDeque<Sample>,
    /// The row that the user has moved to. Until then, the graph is of the budget last used.
    chosen: Option<(Arc<str>, Option<u64>)>,
    fault: Option<String>,
}

impl View {
    fn new(first: Sample) -> Self {
        Self { samples: [first].into(), chosen: None, fault: None }
    }

    fn add(&mut self, sample: Result<Sample, paceline::Error>) {
        self.fault = sample.as_ref().err().map(|error| logging::one_line(&error.to_string()));
        self.samples.extend(sample);
        if self.samples.len() > SAMPLES_KEPT {
            self.samples.pop_front();
        }
    }

    fn latest(&self) -> &Sample {
        &self.samples[self.samples.len() - 1]
    }

    /// The sample that the rates at `index` are measured from.
    fn before(&self, index: usize) -> &Sample {
        &self.samples[index.saturating_sub(SMOOTHING)]
    }

    fn selected(&self) -> Option<usize> {
        let budgets = &self.latest().budgets;
        let chosen = budgets.iter().position(|it| self.chosen == Some((it.name.clone(), it.credential)));
        // Whole idle periods, so that the graph does not hop between budgets that are all in use.
        let idle = |index: &usize| {
            budgets[*index].state.since_last_send.map_or(u64::MAX, |idle| idle.as_secs() / 10)
        };
        chosen.or_else(|| (0..budgets.len()).min_by_key(idle))
    }

    fn step(&mut self, by: isize) {
        let next = self.selected().and_then(|index| self.latest().budgets.get(index.checked_add_signed(by)?));
        self.chosen = next.map(|budget| (budget.name.clone(), budget.credential)).or(self.chosen.take());
    }

    fn draw(&self, frame: &mut Frame<'_>) {
        let rows = self.latest().rows_since(self.before(self.samples.len() - 1));
        let height = (rows.len().max(1) + 2).min(usize::from(frame.area().height / 2)) as u16;
        let [top, graph, footer] =
            Layout::vertical([Constraint::Length(height), Constraint::Fill(1), Constraint::Length(1)])
                .areas(frame.area());
        match self.selected() {
            Some(selected) => {
                draw_table(frame, top, &rows, selected);
                self.draw_graph(frame, graph, &rows[selected]);
            }
            None => frame.render_widget(table::NOTHING, top),
        }
        let help = "up, down: choose a budget   q: quit".dim();
        frame.render_widget(self.fault.as_deref().map_or(help, |fault| fault.red()), footer);
    }

    fn draw_graph(&self, frame: &mut Frame<'_>, area: Rect, Row { budget, rate }: &Row) {
        let point = |(index, sample): (usize, &Sample)| {
            (
                -(self.latest().at - sample.at).as_secs_f64(),
                sample.rate_since(self.before(index), &budget.name),
            )
        };
        let rates: Vec<_> = self.samples.iter().enumerate().skip(1).map(point).collect();
        let stated = budget
            .state
            .limit
            .filter(|rate| *rate != paceline::Rate::UNLIMITED)
            .map(|rate| rate.per_second());
        let limit = budget.state.learned_rate.or(stated);
        let ceiling: Vec<_> =
            limit.into_iter().flat_map(|limit| [(-GRAPH_SECONDS, limit), (0.0, limit)]).collect();
        let top = rates.iter().chain(&ceiling).map(|(_, rate)| rate * 1.2).fold(1.0, f64::max);

        let line = |points| {
            Dataset::default().data(points).graph_type(GraphType::Line).marker(symbols::Marker::Braille)
        };
        let mut title =
            Line::from(vec![format!(" {} ", table::name(budget)).bold(), table::per_second(*rate).green()]);
        title.extend(limit.map(|limit| format!(" of {}", table::per_second(limit)).yellow()));
        title.push_span(" ");
        let chart = Chart::new(vec![line(&ceiling).yellow(), line(&rates).green()])
            .block(Block::bordered().title(title))
            .x_axis(Axis::default().bounds([-GRAPH_SECONDS, 0.0]).labels(["-60s", "-30s", "now"]))
            .y_axis(Axis::default().bounds([0.0, top]).labels([0.0, top / 2.0, top].map(table::per_second)));
        frame.render_widget(chart, area);
    }
}

fn draw_table(frame: &mut Frame<'_>, area: Rect, rows: &[Row], selected: usize) {
    let (grid, widths) = table::grid(rows);
    let mut lines = grid.into_iter().map(widgets::Row::new);
    let headings = lines.next().unwrap_or_default().bold();
    let lines =
        lines.zip(rows).map(|(line, row)| if row.budget.state.hold.is_some() { line.red() } else { line });
    // In a narrow terminal the name and the limits give way first.
    let widths =
        widths.iter().enumerate().map(|(column, width)| match u16::try_from(*width).unwrap_or(u16::MAX) {
            width if column < 2 => Constraint::Length(width),
            width => Constraint::Min(width),
        });
    let table = Table::new(lines, widths)
        .header(headings)
        .column_spacing(2)
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(selected));
}

#[cfg(test)]
mod tests {
    use paceline::settings::{Config, Options};
    use paceline::{Budgets, LimiterBuilder};
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    fn screen(view: &View, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| view.draw(frame)).unwrap();
        terminal.backend().to_string()
    }

    #[tokio::test]
    async fn the_graph_follows_the_budget_in_use_until_another_is_chosen() {
        let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
        options.set("state_dir", folder.path()).unwrap();
        let config = Config::load(options).unwrap();
        let budgets = Budgets::from_config(config.clone());
        let mut view = View::new(Sample::take(&budgets, None).await.unwrap());
        assert!(screen(&view, 100, 20).contains(table::NOTHING));

        budgets.hold("archive", Duration::from_secs(3600)).await.unwrap();
        let limiter = LimiterBuilder::from_config("mail", config).rate("50/s").burst(50).build().unwrap();
        for _ in 0..40 {
            limiter.acquire().await.unwrap();
        }
        let later = view.latest().at + Duration::from_secs(1);
        view.add(Sample::take(&budgets, None).await.map(|sample| Sample { at: later, ..sample }));
        let shown = screen(&view, 100, 20);
        assert!(shown.contains("┌ mail 40/s of 50/s ") && shown.contains("(manual)"), "{shown}");

        view.step(-1);
        view.step(-1);
        assert!(screen(&view, 100, 20).contains("┌ archive 0/s "));
        assert!(
            [(1, 0), (1, 1), (7, 3)]
                .iter()
                .all(|&(width, height)| !screen(&view, width, height).contains("mail"))
        );
    }
}
