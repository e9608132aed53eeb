//! What the user has chosen to look at: a view, and one server of a pool.

use ratatui::crossterm::event::KeyCode;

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

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    view: usize,
    server: usize,
    servers: usize,
}

impl Choice {
    /// A pool opens on the list of its servers.
    pub fn new(servers: usize) -> Self {
        let view = if servers > 1 { View::Pool } else { View::Overview };
        Self { view: view as usize, server: 0, servers }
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

    pub fn press(&mut self, key: KeyCode) {
        let views = self.views().len();
        match key {
            KeyCode::Char(digit @ '1'..='9') if digit as usize - ('1' as usize) < views => {
                self.view = digit as usize - '1' as usize;
            }
            KeyCode::Tab | KeyCode::Right => self.view = (self.view + 1) % views,
            KeyCode::BackTab | KeyCode::Left => self.view = (self.view + views - 1) % views,
            KeyCode::Down => self.server = (self.server + 1) % self.servers,
            KeyCode::Up => self.server = (self.server + self.servers - 1) % self.servers,
            KeyCode::Enter if self.view() == View::Pool => self.view = View::Overview as usize,
            _ => {}
        }
    }
}
