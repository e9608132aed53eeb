<?php
// Counts one visit in a locked session, and logs out at the third.
// Usage: session.php HOST:PORT text|binary

ini_set('session.save_handler', 'memcached');
ini_set('session.save_path', $argv[1]);
ini_set('memcached.sess_binary_protocol', $argv[2] === 'binary' ? '1' : '0');
ini_set('memcached.sess_locking', '1');

session_id('visitor');
session_start() || exit(1);
$visits = $_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;
($visits === 3 ? session_destroy() : session_write_close()) || exit(1);
echo $visits;
