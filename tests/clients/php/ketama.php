<?php
// Prints, as JSON, what a ketama client finds of COUNT keys. With "write" it stores them first.
// Usage: ketama.php write|read COUNT PORT...

$cache = new Memcached();
$cache->setOption(Memcached::OPT_LIBKETAMA_COMPATIBLE, true);
foreach (array_slice($argv, 3) as $port) {
    $cache->addServer('127.0.0.1', (int) $port);
}

$keys = array_map(fn ($n) => "key:$n", range(0, $argv[2] - 1));
if ($argv[1] === 'write') {
    foreach ($keys as $key) {
        $cache->set($key, "value of $key") || exit(1);
    }
}
echo json_encode($cache->getMulti($keys));
