# frozen_string_literal: true

# Usage: dalli.rb HOST:PORT [USER PASSWORD]

require 'dalli'
require 'logger'

def same(got, wanted)
  raise "wanted #{wanted.inspect}, got #{got.inspect}" unless got == wanted
end

def connect(address, username, password)
  Dalli::Client.new(address, username:, password:, socket_timeout: 60, compress: false)
end

def refused?(client)
  client.get('word')
  false
rescue Dalli::DalliError
  true
end

Dalli.logger = Logger.new($stderr, level: :warn)
address, username, password = ARGV
cache = connect(address, username, password)
same cache.version.values, ['1.6.45']

cache.replace('word', 'ignored')
cache.add('word', 'b', 0, raw: true)
cache.add('word', 'ignored')
cache.append('word', 'c')
cache.prepend('word', 'a')
same cache.get('word', raw: true), 'abc'
same cache.touch('word', 1000), true
same cache.touch('missing', 1000), nil

cas = cache.set('list', [1])
same cache.get_cas('list'), [[1], cas]
cache.cas('list') { |list| list + [2] }
cache.set_cas('list', ['ignored'], cas)
same cache.gat('list', 1000), [1, 2]
same cache.fetch('computed') { 42 }, 42
same cache.fetch('computed') { 0 }, 42

same cache.incr('count'), nil
same [cache.incr('count', 1, 0, 10), cache.incr('count', 5), cache.decr('count', 99)], [10, 15, 0]

items = (1..500).to_h { |n| ["row:#{n}", { id: n, name: '器' * n }] }
items['large'] = Random.bytes(1_000_000)
cache.multi { items.each { |key, value| cache.set(key, value) } }
same cache.get_multi(*items.keys, 'missing'), items
same cache.delete('large'), true
same cache.stats.values.first['curr_items'], '504'

if username
  same refused?(connect(address, username, "not #{password}")), true
  same refused?(connect(address, nil, nil)), true
end

cache.flush
same cache.get_multi(*items.keys), {}
puts 'done'
