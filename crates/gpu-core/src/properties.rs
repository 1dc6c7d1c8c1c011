//! The limits of a GPU, from which its kernels are planned.

pub(crate) const OLDEST_ARCHITECTURE: u32 = 75;

/// What a plan needs to know about a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// The compute capability times ten: 90 for an H100.
    pub architecture: u32,
    /// The number of streaming multiprocessors.
    pub multiprocessors: usize,
    /// The most threads that a multiprocessor runs at once.
    pub threads: usize,
    /// The most shared memory that a block can have, in bytes.
    pub shared_memory: usize,
    /// Whether blocks can be launched in clusters.
    pub clusters: bool,
}

impl Properties {
    /// A common card of each architecture, so that plans can be tested without it.
    pub const CARDS: [Self; 6] = [
        Self::card(75, 40, 1024, 64),   // T4
        Self::card(80, 108, 2048, 163), // A100
        Self::card(86, 82, 1536, 99),   // RTX 3090
        Self::card(89, 128, 1536, 99),  // RTX 4090
        Self::card(90, 132, 2048, 227), // H100
        Self::card(120, 170, 1536, 99), // RTX 5090
    ];

    const fn card(architecture: u32, multiprocessors: usize, threads: usize, kibibytes: usize) -> Self {
        Self { architecture, multiprocessors, threads, shared_memory: kibibytes << 10, clusters: architecture >= 90 }
    }

    /// The one of [`CARDS`](Self::CARDS) with this architecture, which must be among them.
    pub fn of_card(architecture: u32) -> Self {
        Self::CARDS.into_iter().find(|card| card.architecture == architecture).expect("the table has such a card")
    }

    /// The same device restricted to what a card has too, to run that card's plans on it.
    pub fn limited_to(self, card: Self) -> Self {
        Self {
            architecture: self.architecture.min(card.architecture),
            multiprocessors: self.multiprocessors,
            threads: self.threads.min(card.threads),
            shared_memory: self.shared_memory.min(card.shared_memory),
            clusters: self.clusters && card.clusters,
        }
    }

    /// The same device restricted to what every supported GPU has, to test the portable kernels.
    pub fn oldest(self) -> Self {
        self.limited_to(Self::of_card(OLDEST_ARCHITECTURE))
    }

    /// Whether it is an A100, an H100 or a B200, whose float64 and TF32 arithmetic is far faster than other cards'.
    pub fn is_data_centre(self) -> bool {
        matches!(self.architecture, 80 | 90 | 100)
    }

    /// How many blocks a multiprocessor has the threads and the shared memory for. Registers may allow fewer.
    pub fn blocks_at_once(self, threads: usize, shared_bytes: usize) -> usize {
        // From sm_80 on, the driver takes this much more for each block.
        let reserved = if self.architecture >= 80 { 1024 } else { 0 };
        let each = (shared_bytes + reserved).next_multiple_of(256).max(1);
        (self.threads / threads).min((self.shared_memory + reserved) / each)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_and_shared_memory_both_limit_the_blocks() {
        let blocks = |threads, bytes| Properties::CARDS.map(|card| card.blocks_at_once(threads, bytes));
        assert_eq!(blocks(512, 0), [2, 4, 3, 3, 4, 3]);
        assert_eq!(blocks(128, 32 << 10), [2, 4, 3, 3, 6, 3]);
        assert_eq!(blocks(128, 99 << 10), [0, 1, 1, 1, 2, 1]);
    }
}
