//! What the user has chosen to look at: a view, one server of a pool, and a level of its prefixes.

use ratatui::crossterm::event::KeyCode;

use crate::client::prefixes::{self, Prefix, Query};
use crate::tools::top::poller::Demand;
use crate::tools::top::timeline::Timeline;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Overview,
    Keys,
    Prefixes,
    Clients,
    Latency,
    Sizing,
    Pool,
}

#[derive(Clone, Debug)]
pub struct Selection {
    view: usize,
    server: usize,
    servers: usize,
    query: Query,
    /// The prefix under the cursor. It is kept by name, since the rows change places.
    cursor: Option<String>,
}

impl Selection {
    /// A pool opens on the list of its servers.
    pub fn new(servers: usize, level: String) -> Self {
        let view = if servers > 1 { View::Pool } else { View::Overview };
        let query = Query { level, splits: true };
        Self { view: view as usize, server: 0, servers, query, cursor: None }
    }

    /// In the order of their digit keys.
    pub fn views(&self) -> &'static [View] {
        use View::{Clients, Keys, Latency, Overview, Pool, Prefixes, Sizing};
        let all = &[Overview, Keys, Prefixes, Clients, Latency, Sizing, Pool];
        if self.servers > 1 { all } else { &all[..Pool as usize] }
    }

    pub fn view(&self) -> View {
        self.views()[self.view]
    }

    pub fn server(&self) -> usize {
        self.server
    }

    pub fn demand(&self) -> Demand {
        Demand { all_clients: self.view() == View::Clients, prefixes: self.query.clone() }
    }

    /// The row of the cursor among the prefixes: the first, unless it was moved to one that is listed.
    pub fn cursor(&self, timeline: &Timeline) -> usize {
        let is_chosen = |prefix: &Prefix| Some(&prefix.name) == self.cursor.as_ref();
        timeline.latest.prefix_rows().iter().position(is_chosen).unwrap_or(0)
    }

    pub fn press(&mut self, key: KeyCode, servers: &[Timeline]) {
        let views = self.views().len();
        match key {
            KeyCode::Char(digit @ '1'..='9') if digit as usize - ('1' as usize) < views => {
                self.view = digit as usize - '1' as usize;
            }
            KeyCode::Tab | KeyCode::Right => self.view = (self.view + 1) % views,
            KeyCode::BackTab | KeyCode::Left => self.view = (self.view + views - 1) % views,
            _ if self.view() == View::Prefixes => self.browse(key, &servers[self.server]),
            KeyCode::Down => self.server = (self.server + 1) % self.servers,
            KeyCode::Up => self.server = (self.server + self.servers - 1) % self.servers,
            KeyCode::Enter if self.view() == View::Pool => self.view = View::Overview as usize,
            _ => {}
        }
    }

    fn browse(&mut self, key: KeyCode, timeline: &Timeline) {
        let Some(shown) = &timeline.latest.prefixes else { return };
        let (rows, at) = (&shown.prefixes, self.cursor(timeline));
        let settings = &timeline.latest.settings;
        match key {
            KeyCode::Down | KeyCode::Up => {
                let to = if key == KeyCode::Down { at + 1 } else { at.saturating_sub(1) };
                self.cursor = rows.get(to).or(rows.last()).map(|prefix| prefix.name.clone());
            }
            KeyCode::Enter => {
                if let Some(level) = rows.get(at).and_then(|prefix| prefix.level_below(settings)) {
                    self.query = Query { level, splits: true };
                }
            }
            // Some terminals send Backspace as Ctrl-H.
            KeyCode::Backspace | KeyCode::Char('h') => {
                let has_caught_up = shown.query == self.query;
                let level = if has_caught_up { &shown.last_level } else { &self.query.level };
                let (above, name) = prefixes::level_above(level, settings);
                self.cursor = Some(name.to_owned());
                // Splitting would lead straight back down.
                self.query = Query { level: above.to_owned(), splits: false };
            }
            _ => {}
        }
    }
}
