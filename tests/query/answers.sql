-- Each statement must give DuckDB's rows; in DuckDB's order if it ends in "-- in order".

-- Literals and arithmetic
select 1, 2.5, 1e3, .5, 5., 1_000, -9223372036854775808, 18446744073709551616, 'it''s', $$a'b$$, true, null;
select - + - 1, + 3, -(-a), - a * - b, 7 // 2, -7 // 2, -7 % 2, 7 / 2, 2 ** 3, -2 ** 2, 2 ^ 3 ^ 2 from t;
select 0.1 + 0.2 = 0.3, 1.5 * 1.5, 1.10 % 0.3, 1 / 0, x / 0 from t;
select tiny * 1000, tiny + 200, -tiny, 3 * 100 * tiny, small * tiny from t;
select d + 0.005, d * 2, d * d, d / 4, d = 1.25, d > a, d + x, -d, abs(d), sign(d) from t;
select x * 0.1, x = 2.5, x between 0.5 - 0.25 and 2 + 0.5, a * 1.5, a > 1.5, a = 1.0 from t;
select a & 6, a | 8, ~a + 1, xor(a, 3), abs(a) << 2, a >> 1, @a, mod(a, 2) from t;
select round(2.5), round(-2.5), round(x), round(x, 1), round(d, 1), round(a * 15, -1), round(2.345, 2), round_even(2.5, 0) from t;
select floor(x), ceil(x), trunc(x), trunc(d, 1), trunc(x, 1), floor(d), even(x), sign(a) from t;
select sqrt(abs(x)), ln(abs(x) + 1), log(100), log(2, 8), exp(a), pow(a, 2), pi(), degrees(x), atan2(x, a), isnan(x) from t;
select 2.5::int, 2.5::double::int, '2.5'::int, x::bigint, d::int, a::varchar, a::boolean, a::decimal(5, 1), try_cast(s as int) from t;
select cast(null as integer), cast(a as real), cast(x as double precision), - cast(+ a as signed), cast('2020-02-03' as date) from t;

-- Conditions
select a = b, a <> b, a < b, a is null, a is not null, a is distinct from b, a is not distinct from b, a notnull from t;
select f and a > 1, f or a > 1, not f, f is true, f is not true, f is false, f is not false, f is unknown from t;
select null and false, null or true, not null, null = null, null is null, null + 1, -null, null in (1), null between 1 and 2;
select a in (1, 2), a not in (1, null), a in (b, 3), s in ('a', 'c', null), s not in ('a'), x in (2.5, 1), d in (1.25, 2) from t;
select a in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10), a not in (10, 2, 3, 4, 5, 6, 7, 8, 9, null), tiny in (1000, 1, 2, 3, 4, 5, 6, 7, 8.5) from t;
select a between 1 and b, a not between null and 2, s between 'a' and 'b', a = '1', day > '2020-01-31' from t;
select not a, a and b, case when a then 1 else 0 end from t where b;
select case when a > 1 then 'big' when a = 1 then s end, case a when 1 then 1.5 when b then 2 else null end, case null when null then 1 end from t;
select case when s = '7' then s::int end, coalesce(a, b, 0), coalesce(null, null), ifnull(s, 'none'), nullif(a, 1), nullif(a, null), if(f, a, x) from t;
select least(a, b, 2), greatest(a, x), greatest(s, 'b') from t;
select not a is null, not a = 1 or b = 2 and f, a + 1 between b and 3 and f from t;

-- Names
select A, T.a, "B", t."s" from T;
select a + 1 as p, p * 2 as q, q - p from t where q > 4;
select b as a, a as b from t where a = 1;
select * exclude (s, day) replace (a * 2 as a) from t;
select u.*, t.a, #2 from t, u where t.a = u.a;
from u;
from u select c;
select total: a + b from t;
select q.one, q.b from t as q(one);
select a_1 from (select a, a from t);
select date, year, value, text from (select 1 as date, 2 as year, 3 as value, 4 as text);

-- VALUES, series and UNNEST
values (1, 'a'), (2.5, null);
select * from (values (1 + 1, (select max(a) from t)), (3, 4)) v(p, q);
select col0 from (values (2), (1)) order by 1 limit 1;
select * from range(3), generate_series(5, 1, -2) g(n);
select count(*), sum(range) from range(-5, 300000, 2);
select count(*) from range(5, 0);
select a, unnest(items) from t;
select unnest(items) + 1 as item, unnest([10, 20]) from t;
select a, item from t, unnest(items) as z(item);
select a, item from t left join lateral unnest(items) as z(item) on true;
select * from unnest([5, 6]) with ordinality;
select a, (select sum(item) from unnest(items) z(item)) from t;
select unnest(items), count(*) from t group by 1;
select 2 in [1, null], 1 in items, s.upper(), t.s.upper(), (t.a + b).abs(), interval 1 day = '24 hours' from t;
select a = any([1, 2]), a > all(items) from t;

-- Lists, structs, text and time
select items[1], items[-1], items[0], items[9], items[a], [a, b], pair.p, t.pair.Q, pair['p'], (pair).q, {'k': a}.k from t;
select pair.*, unnest(pair) from t;
select (a, b) = (1, 2), (a, b) in ((1, 2), (2, 2)) from t where a is not null and b is not null;
select s || '-' || a, s like 'a%', s not like '_', s ilike 'A', 'a%' like 'a!%' escape '!', substring(s from 1 for 1), substring('hello', 2) from t;
select day + 1, day - 1, day - date '2020-01-01', day + interval 1 month, day - interval '1 year 2 days', day + interval (a) day, interval 2 hour + day from t;
select interval '1 day 02:03:04', interval '90' minute, interval 1.5 second, 2 * interval 1 day, '3 days'::interval, day + a * interval 1 month from t;
select extract(year from day), day < date '2020-01-01' + interval 1 month, day <= date '2020-01-31' - interval 1 hour, timestamp '2020-01-01 10:00:00' - interval 1 day from t;

-- Aggregates
select count(*), count(a), count(distinct a), sum(a), avg(a), min(s), max(day), sum(d), avg(d), sum(f), count(null), sum(null), count(1) from t;
select count(*), count(a), sum(a), min(s), list(a), string_agg(s), bool_and(f), count_if(f), median(a), any_value(a) from t where false;
select b, count(*), sum(distinct a), avg(distinct a), max(distinct a), sum(all a) from t group by b;
select b, count(*) filter (where f), sum(a) filter (a > 1), sum(distinct a) filter (where not f), count(distinct s) filter (where f) from t group by all;
select b, list(a order by a desc), string_agg(s, '|' order by s), first(a order by id desc), last(s order by id), list(distinct a order by a) from t group by 1;
select stddev(x), stddev_pop(x), var_samp(a), var_pop(a), corr(a, x), covar_pop(a, x), covar_samp(a, x), product(a), geomean(id) from t;
select median(a), median(x), median(s), quantile_cont(a, 0.3), quantile_disc(a, 0.3), quantile(x, [0.25, 0.75]), mode(b) from t;
select percentile_cont(0.5) within group (order by a), mode() within group (order by b), max(a, 2), min(s, 1) from t;
select arg_max(s, id), arg_min(a, x), arg_max_null(a, id), bool_or(f), regr_slope(x, a), regr_intercept(x, a), regr_count(x, a), regr_avgx(x, a) from t;
select a + b as k, sum(x) * 2, (a + b) * 2 from t group by a + b;
select a % 2 as parity, count(*) as n from t group by parity having n > 1 and min(id) > 0;
select sum(a) as a from t having a > 0;
select -a as a, count(*) from t group by a having a > 1;
select 1 from t group by all;
select case when f then d * 2 + 1 when b > 1 then coalesce(b, -(d * 2 + 1)) end from t group by f, b, d * 2 + 1;
select coalesce(d * 2, 0), case when d * 2 > 1 then d * 2 end from t group by d * 2;
select 1 from t having count(*) > 100;
select 'k', count(*) from t where false group by 1;
select b from t group by b, null;
select b, case when sum(a) > 2 then sum(d * d) end from t group by b;
select a, b, count(*), grouping(a, b) from t group by rollup (a, b);
select a, b, f, sum(distinct id) from t group by f, cube (a, b) having grouping(a) = 0 or b > 1;
select a, s, max(id) from t group by grouping sets ((a), (a, s), (), a);
select count(*) from t where false group by rollup (a);

-- Windows
select id, row_number() over (order by id desc), rank() over w, dense_rank() over w, percent_rank() over w, cume_dist() over w, ntile(3) over (order by id) from t window w as (order by a nulls first);
select id, sum(a) over (), sum(a) over (partition by b), sum(a) over (order by b), count(*) over (partition by f order by b desc, a) from t;
select id, sum(a) over (w rows 1 preceding), avg(x) over (w rows between 1 following and 2 following), min(s) over (w rows between current row and unbounded following) from t window w as (order by id);
select id, sum(id) over (order by a range between 1 preceding and 1 following), count(*) over (order by x desc range 1.5 preceding), max(id) over (order by a groups 1 preceding) from t;
select id, count(*) over (order by day range interval 30 day preceding), count(*) over (order by d range 1.25 preceding), count(*) over (order by a range 1.5 preceding) from t;
select id, lag(a) over w, lead(s, 2, 'none') over w, lag(a, 1, b) over w, lag(a ignore nulls) over w, lead(a ignore nulls) over w from t window w as (order by id);
select id, first_value(a) over w, last_value(a) over w, nth_value(a, 2) over w, last_value(a ignore nulls) over w, first(s) over w from t window w as (partition by f order by id);
select id, count(distinct a) over (partition by f), sum(distinct a) over (order by id), sum(a) filter (where f) over (order by id), stddev(x) over (), list(a) over (order by id) from t;
select b, sum(a), sum(sum(a)) over (order by b), rank() over (order by count(*) desc) from t group by b;
select id from t qualify row_number() over (partition by b order by id desc) = 1;
select id, rank() over (order by a) as r from t qualify r <= 2;

-- Order, limits and DISTINCT
select a, id from t order by a desc, 2; -- in order
select id from t order by s nulls first, x desc nulls last, id; -- in order
select -a as a, id from t order by a, id; -- in order
select -a as a, id from t order by a + 0, id; -- in order
select -id as id from t order by +id; -- in order
select a, b from t order by all desc; -- in order
select b from t group by b order by sum(id) desc limit 2; -- in order
select id from t order by id limit 1 + 1 offset 3; -- in order
select id from t order by id desc offset 5; -- in order
select id from t order by id fetch first 2 rows only; -- in order
select id from t order by id limit all; -- in order
select id from t order by id limit null; -- in order
select id from t limit 0;
select id from t order by (select count(*) from u where u.a = t.a), sum(id) over (order by id); -- in order
select distinct a, b from t;
select distinct a + 1 from t order by a + 1 desc limit 3; -- in order
select distinct on (b) b, id from t order by id desc; -- in order
select distinct 1, null from t;

-- Joins
select t.id, u.c from t join u on t.a = u.a and t.id < u.c;
select t.id, u.c from t left join u on t.a = u.a and u.c > 10 and t.f;
select t.id, u.c from t right join u on t.a = u.a and t.id > 1;
select t.id, u.c from t full join u on t.a = u.a and t.id * 10 > u.c;
select t.id, u.c from t full join u on t.a < u.a;
select t.id, u.c from t left join u on false;
select t.id, u.c from t join u on t.a is not distinct from u.a;
select t.id, u.c from t left join u on t.x = u.a or t.d = u.a;
select t.id, u.c from t left join u on t.d = u.a;
select * from (select id, a from t) t join u using (a);
select *, t.a, u.a from (select id, a from t) t right join u using (a);
select * from (select id, a from t) t natural full join u full join (select 9 as a) v using (a);
select id from t semi join u using (a);
select id from t anti join u on t.a = u.a and u.c > 10;
select count(*) from t cross join u, u v;
select t.id, u.c, v.c from t, u right join u v on u.c = v.c + 10;
select t.id, v.c from t left join (u join u v on u.c < v.c) on t.a = u.a;
select j.c from (t join u using (a)) j;
select t.id, k from t left join (select a, 1 as k from u) u using (a);
select t.id, u.c from t asof join u on t.id * 7 >= u.c;
select t.id, u.c from t asof left join u on t.a = u.a and u.c > t.id * 4;
select * from (select id * 7 as c from t) t asof left join u using (c);
select t.id, z.* from t, lateral (select c from u where u.a = t.a order by c desc limit 1) z;
select t.id, z.* from t left join lateral (select c, c + t.id from u where u.a > t.a) z on z.c > 10;
select t.id, z.* from t, (select t.a + 1 as p) z;
select t.id, u.c from t left join u on t.a = u.a and u.c > (select min(c) from u);
select t.id, u.c from t join u on u.c = (select max(c) from u v where v.a = t.a);

-- Set operations and CTEs
select a from t union select a from u;
select a from t union all select c from u union all select 1.5 order by 1 desc limit 4; -- in order
select a from t intersect select a from u;
select a from t except select a from u;
select a from t intersect all select a from u;
select a, b from t except all select a, 2 from u;
select 1 union select 2 intersect select 3 except select null;
select a, b from t union all by name select c, a from u;
(select id from t order by id limit 1) union all (select id from t order by id desc limit 1);
select null union select null;
select 1 union values (2);
with p as (select a, count(*) as n from t group by a), q(k) as (select a from p where n > 1) select * from p, q, p r where p.a = k and r.n <= p.n;
with t as (select a + 1 as a from t) select (with t as (select max(a) as a from t) select a from t), a from t;
with recursive p as (select 1 as n) select * from p;

-- Subqueries
select (select max(c) from u), (select c from u where false), (select 1) + a from t;
select id, (select count(*) from u where u.a = t.a), (select sum(c) + t.id from u where u.a = t.a and t.f) from t;
select id, (select count(*) + 1 from u where u.a < t.a), (select coalesce(max(c), 0) from u where u.a is not distinct from t.a) from t;
select id, (select count(*) from u where u.a = t.a having count(*) < 2), (select count(*) from u where u.a = t.a group by u.a) from t;
select id, (select c from u where u.a = t.a and t.a <> 2), (select t.a + t.b), (select sum(c * t.id) from u) from t;
select id, (select c from u where u.a >= t.a order by c limit 1 offset 1) from t;
select id, exists (select 1 from u where u.a = t.a), not exists (from u where u.a > t.a), exists (select 1 where false) from t;
select id from t where exists (select 1 from u where u.a = t.a and u.c <> t.id * 10) or id = 7;
select id from t where not exists (select count(*) from u where u.a = t.a);
select id, a in (select a from u), a not in (select a from u where a is not null), a in (select a from u where false), null in (select 1) from t;
select id from t where a not in (select a from u);
select id from t where a not in (select a from u where c < t.id * 10);
select id from t where a not in (select a from u where false);
select id, a in (select u.a from u where u.c > t.id * 8), a in (select t.b from u), 2 in (select a from u) from t;
select id, a > any (select a from u), a >= all (select a from u where a < 3), a <> any (select 2), a = all (select a from u where u.a = t.b), a < some (select a from u where false) from t;
select id from t where (a, id * 10) in (select a, c from u);
select id from t where a in (values (1), (3)) and b in ((select 2));
select id, (select max(c) from u where exists (select 1 from t v where v.a = u.a and v.id > t.id)) from t;
select id, (select sum((select count(*) from t v where v.a = u.a and v.id <> t.id)) from u where u.c > t.id) from t;
select id, (select count(*) from (select a from u where c > t.id * 9 union select t.a) z) from t;
select id, (select count(*) from (select a from u except select t.a) z) from t;
select id, (select max(r) from (select rank() over (order by c) r from u where u.a <= t.a) z) from t;
select id, (select count(v.c) from u left join u v on v.a = u.a and v.c > t.id * 10) from t;
select id, (with p as (select c from u where u.a >= t.a) select count(*) from p, p q where p.c < q.c) from t;
select b, (select count(*) from u where u.a = t.b), (select max(c) from u where c > sum(t.id)) from t group by b having b in (select a from u) or count(*) > (select 1);
select (select sum(t.a)) from t;
select sum((select min(c) from u where u.a = t.a)), count(*) filter (where a in (select a from u)) from t;
select (select max(c) from u where u.a = t.a) as k, count(*) from t group by k;
select a in (select a from u) as found from t where found;
select (select a from u where c = 10) in (select a from t);
select a in (select null), null in (select null), 'a' > any (select null) from t;
select (select 1000) * tiny, (select 'a') = s from t;

-- Rows by position, products of decimals, and stars over USING
select row(a, s)::struct(x int, y varchar), (a, b)::struct(v2 int, v1 int), [row(a, b)]::struct(p int, q double)[], {'a': a}::struct(A int) from t
select r::struct(p int, q struct(c int, e date)) from (select row(a, row(b, '2020/1/2')) r from t)
select pair = row(0, 'x'), coalesce(pair, row(9, 'w')) from t
select pair from t union all select row(9, 'w')
select b, product(d), product(distinct d) from t group by b
select product(d) over (order by id rows 1 preceding) from t
select * exclude (u.a) from u join (select a, id from t) t using (a)
select * exclude (t.a) from u natural right join (select a, id from t) t
select * exclude (u.a) from u full join (select id, a from t) t using (a)
select * exclude (u.a, t.a) from u join (select id, a from t) t using (a) join (select c e, a from u) w using (a)
select * exclude (u.a, w.a) from u join ((select id, a from t) t join (select c e, a from u) w using (a)) using (a)
select k from (select * rename (u.a as k) from u full join t using (a))
select * replace (a + 7 as a) from u join (select id, a from t) t using (a)
select date '2020-01-31' + interval 1 month, date '2020-03-15' + interval 10 month, date '2020-01-15' + interval '-13' month, date '2020-02-28' + interval 36 hour, date '2020-02-29' + interval 1 year, null::date + interval 1 year
