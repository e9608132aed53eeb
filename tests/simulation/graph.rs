//! A directed graph that can say what reaches what, or else name a cycle.

pub struct Graph {
    successors: Vec<Vec<usize>>,
}

/// A row of bits for each node.
pub struct Reach(Vec<Vec<u64>>);

impl Reach {
    pub fn has(&self, from: usize, to: usize) -> bool {
        self.0[from][to / 64] >> (to % 64) & 1 == 1
    }
}

impl Graph {
    pub fn new(nodes: usize) -> Self {
        Self { successors: vec![Vec::new(); nodes] }
    }

    pub fn add_node(&mut self) -> usize {
        self.successors.push(Vec::new());
        self.successors.len() - 1
    }

    pub fn add_edge(&mut self, from: usize, to: usize) {
        self.successors[from].push(to);
    }

    /// Which nodes each can reach, itself included, or else the nodes of a cycle in their order.
    pub fn closure(&self) -> Result<Reach, Vec<usize>> {
        let nodes = self.successors.len();
        // A node's row stays empty until all its successors have theirs.
        let (mut reach, mut entered) = (Reach(vec![Vec::new(); nodes]), vec![false; nodes]);
        for root in 0..nodes {
            let mut path = vec![(root, 0)];
            while let Some((node, tried)) = path.pop().filter(|&(node, _)| reach.0[node].is_empty())
            {
                entered[node] = true;
                let Some(&next) = self.successors[node].get(tried) else {
                    reach.0[node] = self.row(node, &reach);
                    continue;
                };
                path.push((node, tried + 1));
                if !entered[next] {
                    path.push((next, 0));
                } else if reach.0[next].is_empty() {
                    return Err(self.shortest_cycle(next));
                }
            }
        }
        Ok(reach)
    }

    fn row(&self, node: usize, reach: &Reach) -> Vec<u64> {
        let mut row = vec![0; self.successors.len().div_ceil(64)];
        row[node / 64] = 1 << (node % 64);
        for &next in &self.successors[node] {
            if row[next / 64] >> (next % 64) & 1 == 0 {
                row.iter_mut().zip(&reach.0[next]).for_each(|(word, more)| *word |= more);
            }
        }
        row
    }

    fn shortest_cycle(&self, through: usize) -> Vec<usize> {
        let (mut parents, mut frontier) = (vec![None; self.successors.len()], vec![through]);
        while parents[through].is_none() {
            for node in std::mem::take(&mut frontier) {
                for &next in &self.successors[node] {
                    parents[next].get_or_insert_with(|| {
                        frontier.push(next);
                        node
                    });
                }
            }
        }
        let back = |&node: &usize| parents[node].filter(|&parent| parent != through);
        let mut cycle: Vec<_> = std::iter::successors(Some(through), back).collect();
        cycle.reverse();
        cycle
    }
}
