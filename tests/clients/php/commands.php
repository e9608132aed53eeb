<?php
// Usage: commands.php PORT text|binary

function same(mixed $got, mixed $wanted): void
{
    if ($got !== $wanted) {
        throw new Exception('wanted ' . var_export($wanted, true) . ', got ' . var_export($got, true));
    }
}

$binary = $argv[2] === 'binary';
$cache = new Memcached();
$cache->setOptions([
    Memcached::OPT_BINARY_PROTOCOL => $binary,
    Memcached::OPT_TCP_NODELAY => true,
    Memcached::OPT_COMPRESSION => false,
    Memcached::OPT_POLL_TIMEOUT => 60000,
]);
$cache->addServer('127.0.0.1', (int) $argv[1]);
same(array_values($cache->getVersion()), ['1.6.45']);

same($cache->get('word'), false);
same($cache->getResultCode(), Memcached::RES_NOTFOUND);
same($cache->replace('word', 'x'), false);
same($cache->add('word', 'b'), true);
same($cache->add('word', 'x'), false);
same($cache->append('word', 'c'), true);
same($cache->prepend('word', 'a'), true);
same($cache->get('word'), 'abc');

$cas = $cache->get('word', null, Memcached::GET_EXTENDED)['cas'];
same($cache->cas($cas, 'word', 'new'), true);
same($cache->cas($cas, 'word', 'newer'), false);
same($cache->getResultCode(), Memcached::RES_DATA_EXISTS);
same($cache->touch('word', 1000), true);

same($cache->set('word', random_bytes(2 << 20)), false);
same($cache->getResultCode(), Memcached::RES_E2BIG);
same($cache->get('word'), false);

same($cache->increment('count'), false);
same($binary ? $cache->increment('count', 1, 10) : $cache->set('count', 10), $binary ? 10 : true);
same($cache->increment('count', 5), 15);
same($cache->decrement('count', 6), 9);
same((string) $cache->get('count'), '9');
same($cache->delete('count'), true);

// PHP keeps each value's type in its client flags.
$items = ['float' => 1.5, 'bool' => true, 'large' => random_bytes(1000000)];
foreach (range(1, 300) as $n) {
    $items["row:$n"] = ['id' => $n, 'name' => str_repeat('器', $n)];
}
same($cache->setMulti($items), true);
same($cache->getMulti(array_keys($items), Memcached::GET_PRESERVE_ORDER), $items);
same(array_values($cache->getStats())[0]['curr_items'], count($items));
if (!$binary) {
    $listed = $cache->getAllKeys();
    same([count($listed), array_diff(array_keys($items), $listed)], [count($items), []]);
}

same($cache->flush(), true);
same($cache->getMulti(array_keys($items)), []);
echo "done\n";
