//! Seeded chains that vary everything Go looks at, most with one twist or none.

use fastrand::Rng;

use super::forge::der::tagged;
use super::forge::{Draft, KEY_ID, Key};
use super::twists::{ENCODING, ORDINARY};

/// What is presented, what is trusted, and what is asked.
#[derive(Clone)]
pub struct Case {
    pub chain: String,
    pub roots: String,
    pub leaf_key: Key,
    pub host: &'static str,
    pub purpose: &'static str,
    pub twists: Vec<&'static str>,
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            chain,
            roots,
            host,
            purpose,
            twists,
            ..
        } = self;
        write!(
            f,
            "{twists:?}, as {purpose} for {host:?}\n{chain}under\n{roots}"
        )
    }
}

pub struct Plan {
    pub rng: Rng,
    /// Leaf first, root last.
    pub line: Vec<Draft>,
    pub host: &'static str,
}

pub type Twist = (&'static str, fn(&mut Plan));

pub fn any_case(seed: u64) -> Case {
    generate(seed, &[&ORDINARY[..], &ENCODING].concat())
}

pub fn ordinary_case(seed: u64) -> Case {
    generate(seed, &ORDINARY)
}

fn generate(seed: u64, twists: &[Twist]) -> Case {
    let mut rng = Rng::with_seed(seed);
    let mut line = vec![Draft::leaf("cp1", &["DNS:cp1.lab.test", "IP:10.1.0.11"])];
    line.extend((0..pick(&mut rng, &[0, 0, 1, 1, 2, 3])).map(|n| Draft::ca(&format!("sub {n}"))));
    line.push(Draft::ca("root"));
    let host = pick(&mut rng, &["cp1.lab.test", "10.1.0.11", ""]);
    let purpose = pick(&mut rng, &["server", "server", "client", "peer"]);
    let count = pick(&mut rng, &[0, 1, 1, 1, 1, 1, 1, 2, 2, 3]);
    let twists: Vec<_> = (0..count).map(|_| pick(&mut rng, twists)).collect();
    let mut plan = Plan { rng, line, host };
    twists.iter().for_each(|(_, twist)| twist(&mut plan));
    let (shape, chain, roots) = plan.arrange();
    Case {
        chain: chain.concat(),
        roots: roots.concat(),
        leaf_key: plan.line[0].key.clone(),
        host: plan.host,
        purpose,
        twists: twists
            .iter()
            .map(|(name, _)| *name)
            .chain([shape])
            .collect(),
    }
}

impl Plan {
    pub fn alter(&mut self, change: impl FnOnce(Draft, &mut Rng) -> Draft) {
        let index = self.rng.usize(..self.line.len());
        self.alter_at(index, change);
    }

    pub fn alter_at(&mut self, index: usize, change: impl FnOnce(Draft, &mut Rng) -> Draft) {
        self.line[index] = change(self.line[index].clone(), &mut self.rng);
    }

    /// Signs the line, and decides what is presented and what is trusted.
    fn arrange(&mut self) -> (&'static str, Vec<String>, Vec<String>) {
        let (line, rng) = (&self.line, &mut self.rng);
        let (root, top) = (&line[line.len() - 1], line.len() - 1);
        let mut chain: Vec<_> = line
            .windows(2)
            .map(|pair| pair[0].signed_by(&pair[1]))
            .collect();
        let mut roots = vec![root.self_signed()];
        let namesake = |draft: &Draft| draft.clone().key(Key::p256());
        let ca = rng.usize(1..=top);
        let shape = match rng.u8(..40) {
            0 => {
                roots = vec![Draft::ca("other").self_signed()];
                "another root"
            }
            1 => {
                roots = vec![namesake(root).self_signed()];
                "regenerated root"
            }
            2 => {
                roots.insert(0, namesake(root).self_signed());
                "two roots of one name"
            }
            3 => {
                roots.insert(0, root.clone().days(-9, -1).self_signed());
                "renewed root"
            }
            4 => {
                roots = vec![chain[rng.usize(..top)].clone()];
                "anchor below the root"
            }
            5 => {
                chain.push(roots[0].clone());
                "root presented"
            }
            6 => {
                chain.truncate(rng.usize(1..=top));
                "cut short"
            }
            7 => {
                rng.shuffle(&mut chain[1..]);
                "shuffled"
            }
            8 => {
                rng.shuffle(&mut chain);
                "leaf misplaced"
            }
            9 => {
                chain.push(Draft::ca("stray").days(-9, -1).self_signed());
                "stray presented"
            }
            10 => {
                chain = vec![line[0].self_signed()];
                roots.extend(chain.first().filter(|_| rng.bool()).cloned());
                "self-signed"
            }
            11..=13 => {
                let other = Draft::ca("other root").days(-9, pick(rng, &[-1, 99, 99]));
                let cross = line[ca].clone().days(-9, pick(rng, &[-1, 99, 99]));
                chain.insert(1, cross.signed_by(&other));
                roots.truncate(rng.usize(..2));
                roots.push(other.self_signed());
                "cross-signed"
            }
            14 => {
                let other = Draft::ca("other root");
                chain.extend([root.signed_by(&other), other.signed_by(root)]);
                roots.truncate(rng.usize(..2));
                roots.push(Draft::ca("third").self_signed());
                "loop"
            }
            15 => {
                let successor = namesake(root);
                chain.push(root.signed_by(&successor));
                roots = vec![successor.self_signed()];
                "rolled over"
            }
            16 if rng.u8(..4) == 0 => {
                // The decoys claim the right key identifier, so Go tries each of them first.
                let id = tagged(0x04, root.key.id());
                let decoy = |_| namesake(root).with(KEY_ID, false, id.clone()).self_signed();
                roots.splice(..0, (0..100 - top + rng.usize(..2)).map(decoy));
                "at the search's limit"
            }
            _ => "plain",
        };
        (shape, chain, roots)
    }
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
