//! Grouping that keeps first-seen order, so that reports read in the cluster file's order.

use std::hash::Hash;

use indexmap::IndexMap;

#[derive(Debug)]
pub(crate) struct Groups<K, V>(IndexMap<K, Vec<V>>);

impl<K, V> Default for Groups<K, V> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K: Eq + Hash, V> Groups<K, V> {
    pub(crate) fn add(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().push(value);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn contains(&self, key: &K) -> bool {
        self.0.contains_key(key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> + Clone {
        self.0.keys()
    }

    pub(crate) fn sort_by_key<O: Ord>(&mut self, order: impl Fn(&K) -> O) {
        self.0.sort_by(|a, _, b, _| order(a).cmp(&order(b)));
    }
}

impl<K: Eq + Hash, V> FromIterator<(K, V)> for Groups<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut groups = Self::default();
        pairs
            .into_iter()
            .for_each(|(key, value)| groups.add(key, value));
        groups
    }
}

impl<K, V> IntoIterator for Groups<K, V> {
    type Item = (K, Vec<V>);
    type IntoIter = indexmap::map::IntoIter<K, Vec<V>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// `items` without repeats, in first-seen order.
pub(crate) fn distinct<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    Vec::from_iter(indexmap::IndexSet::<T>::from_iter(items))
}
