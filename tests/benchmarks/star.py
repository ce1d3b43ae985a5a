"""TPC-DS's tables, and queries of our own in its style.

Each orders its rows fully, so that it has one right answer.
"""

from tests.query.tpch import generate_tables


def generate(settings):
    """Each table's Parquet file, as `tpcgen-cli` writes it."""
    home = settings.folder / f"tpcds-{settings.scale}"
    return generate_tables(home, "tpcgen-cli", "tpcds", "parquet", "-s", str(settings.scale))


QUERIES = {
    "brands in a month": """
        select d_year, i_brand_id, i_brand, sum(ss_ext_sales_price) as sales
        from date_dim, store_sales, item
        where d_date_sk = ss_sold_date_sk and ss_item_sk = i_item_sk
            and i_manager_id between 10 and 12 and d_moy = 12
        group by d_year, i_brand_id, i_brand
        order by d_year, sales desc, i_brand_id, i_brand limit 100""",
    "means by demographic": """
        select i_item_id, avg(cs_quantity) as quantity, avg(cs_list_price) as list_price,
            avg(cs_coupon_amt) as coupon, avg(cs_sales_price) as price
        from catalog_sales, customer_demographics, date_dim, item, promotion
        where cs_sold_date_sk = d_date_sk and cs_item_sk = i_item_sk
            and cs_bill_cdemo_sk = cd_demo_sk and cs_promo_sk = p_promo_sk
            and cd_gender = 'F' and cd_marital_status = 'W' and cd_education_status = 'Primary'
            and (p_channel_tv = 'N' or p_channel_press = 'N') and d_year = 1999
        group by i_item_id order by i_item_id limit 100""",
    "bands joined by or": """
        select count(*) as n, avg(ss_quantity) as quantity, sum(ss_ext_wholesale_cost) as cost
        from store_sales, store, customer_demographics, household_demographics,
            customer_address, date_dim
        where s_store_sk = ss_store_sk and ss_sold_date_sk = d_date_sk and d_year = 2000
            and ((ss_hdemo_sk = hd_demo_sk and cd_demo_sk = ss_cdemo_sk and hd_dep_count = 2
                    and cd_marital_status = 'D' and ss_sales_price between 20.00 and 90.00)
                or (ss_hdemo_sk = hd_demo_sk and cd_demo_sk = ss_cdemo_sk and hd_dep_count = 4
                    and cd_education_status = 'College' and ss_sales_price > 60.00))
            and ((ss_addr_sk = ca_address_sk and ca_state in ('GA', 'KY', 'IL')
                    and ss_net_profit between 0 and 500)
                or (ss_addr_sk = ca_address_sk and ca_state in ('TX', 'VA', 'MO')
                    and ss_net_profit between -300 and 100))""",
    "shoppers from afar": """
        select i_brand, i_manufact, sum(ss_ext_sales_price) as sales
        from date_dim, store_sales, item, customer, customer_address, store
        where d_date_sk = ss_sold_date_sk and ss_item_sk = i_item_sk
            and ss_customer_sk = c_customer_sk and c_current_addr_sk = ca_address_sk
            and ss_store_sk = s_store_sk and i_category = 'Music' and d_qoy = 2 and d_year = 2001
            and substring(ca_zip, 1, 3) <> substring(s_zip, 1, 3)
        group by i_brand, i_manufact order by sales desc, i_brand, i_manufact limit 100""",
    "eight dimensions": """
        select ca_state, i_category, cd_gender, count(*) as n, sum(ss_net_paid) as paid
        from store_sales, date_dim, time_dim, item, store, customer, customer_address,
            customer_demographics, household_demographics
        where ss_sold_date_sk = d_date_sk and ss_sold_time_sk = t_time_sk
            and ss_item_sk = i_item_sk and ss_store_sk = s_store_sk
            and ss_customer_sk = c_customer_sk and c_current_addr_sk = ca_address_sk
            and c_current_cdemo_sk = cd_demo_sk and ss_hdemo_sk = hd_demo_sk
            and d_year in (1999, 2000) and t_meal_time in ('breakfast', 'dinner')
            and i_current_price > 2.50 and s_number_employees between 200 and 295
            and c_birth_year < 1970 and ca_gmt_offset = -6 and cd_credit_rating = 'Good'
            and hd_vehicle_count > 0
        group by ca_state, i_category, cd_gender
        order by paid desc, ca_state, i_category, cd_gender limit 100""",
    "rollup of places": """
        select i_category, ca_state, ca_county, avg(cs_quantity) as quantity,
            avg(cs_net_profit) as profit, avg(c_birth_year) as born, avg(buyer.cd_dep_count) as kin
        from catalog_sales, customer_demographics buyer, customer_demographics today, customer,
            customer_address, date_dim, item
        where cs_sold_date_sk = d_date_sk and cs_item_sk = i_item_sk
            and cs_bill_cdemo_sk = buyer.cd_demo_sk and cs_bill_customer_sk = c_customer_sk
            and c_current_cdemo_sk = today.cd_demo_sk and c_current_addr_sk = ca_address_sk
            and buyer.cd_gender = 'M' and buyer.cd_education_status = 'Secondary'
            and c_birth_month in (2, 3, 5, 7, 10) and d_year = 2001
            and ca_state in ('NC', 'TN', 'IA', 'KS', 'OH', 'MI')
        group by rollup (i_category, ca_state, ca_county)
        order by i_category, ca_state, ca_county, quantity, profit limit 100""",
    "rollup of stock": """
        select i_category, i_class, i_brand, i_product_name, avg(inv_quantity_on_hand) as stock
        from inventory, date_dim, item
        where inv_date_sk = d_date_sk and inv_item_sk = i_item_sk
            and d_month_seq between 1188 and 1199
        group by rollup (i_category, i_class, i_brand, i_product_name)
        order by stock, i_category, i_class, i_brand, i_product_name limit 100""",
    "rank within a rollup": """
        select i_category, i_class, sum(ws_net_paid) as paid,
            grouping(i_category) + grouping(i_class) as depth,
            rank() over (
                partition by grouping(i_category) + grouping(i_class),
                    case when grouping(i_class) = 0 then i_category end
                order by sum(ws_net_paid) desc) as place
        from web_sales, date_dim, item
        where ws_sold_date_sk = d_date_sk and ws_item_sk = i_item_sk and d_year = 2002
        group by rollup (i_category, i_class)
        order by depth desc, i_category, place, i_class limit 100""",
    "best of a wide rollup": """
        select * from (
            select *, rank() over (partition by i_category order by sales desc) as place
            from (
                select i_category, i_class, i_product_name, d_qoy, d_moy, s_store_id,
                    sum(coalesce(ss_sales_price * ss_quantity, 0)) as sales
                from store_sales, date_dim, store, item
                where ss_sold_date_sk = d_date_sk and ss_item_sk = i_item_sk
                    and ss_store_sk = s_store_sk and d_year = 1999
                group by rollup (i_category, i_class, i_product_name, d_qoy, d_moy, s_store_id)))
        where place <= 20
        order by i_category, place, i_class, i_product_name, d_qoy, d_moy, s_store_id limit 100""",
    "share of the class": """
        select i_item_id, i_item_desc, i_class, i_current_price, sum(cs_ext_sales_price) as sales,
            sum(cs_ext_sales_price) * 100
                / sum(sum(cs_ext_sales_price)) over (partition by i_class) as share
        from catalog_sales, item, date_dim
        where cs_item_sk = i_item_sk and cs_sold_date_sk = d_date_sk
            and i_category in ('Shoes', 'Women', 'Jewelry')
            and d_date between date '2001-05-10' and date '2001-05-10' + interval '45' day
        group by i_item_id, i_item_desc, i_class, i_current_price
        order by i_class, i_item_id, i_item_desc, i_current_price limit 100""",
    "months beside their neighbours": """
        with monthly as (
            select i_category, i_brand, s_store_name, d_year, d_moy, sum(ss_sales_price) as sales,
                avg(sum(ss_sales_price))
                    over (partition by i_category, i_brand, s_store_name, d_year) as usual,
                rank() over (
                    partition by i_category, i_brand, s_store_name order by d_year, d_moy) as k
            from item, store_sales, date_dim, store
            where ss_item_sk = i_item_sk and ss_sold_date_sk = d_date_sk
                and ss_store_sk = s_store_sk
                and (d_year = 2001 or (d_year = 2000 and d_moy = 12)
                    or (d_year = 2002 and d_moy = 1))
            group by i_category, i_brand, s_store_name, d_year, d_moy)
        select m.i_category, m.i_brand, m.s_store_name, m.d_moy, m.sales, m.usual,
            earlier.sales as before_it, later.sales as after_it
        from monthly m, monthly earlier, monthly later
        where m.i_category = earlier.i_category and m.i_category = later.i_category
            and m.i_brand = earlier.i_brand and m.i_brand = later.i_brand
            and m.s_store_name = earlier.s_store_name and m.s_store_name = later.s_store_name
            and m.k = earlier.k + 1 and m.k = later.k - 1 and m.d_year = 2001
            and case when m.usual > 0 then abs(m.sales - m.usual) / m.usual end > 0.2
        order by m.sales desc, m.i_category, m.i_brand, m.s_store_name, m.d_moy limit 100""",
    "running totals, full join": """
        with web as (
            select ws_item_sk as item_sk, d_date,
                sum(sum(ws_sales_price)) over (partition by ws_item_sk order by d_date
                    rows between unbounded preceding and current row) as total
            from web_sales, date_dim where ws_sold_date_sk = d_date_sk and d_year = 2000
            group by ws_item_sk, d_date),
        shop as (
            select ss_item_sk as item_sk, d_date,
                sum(sum(ss_sales_price)) over (partition by ss_item_sk order by d_date
                    rows between unbounded preceding and current row) as total
            from store_sales, date_dim where ss_sold_date_sk = d_date_sk and d_year = 2000
            group by ss_item_sk, d_date)
        select * from (
            select item_sk, sold,
                max(web_total) over (partition by item_sk order by sold
                    rows between unbounded preceding and current row) as online,
                max(shop_total) over (partition by item_sk order by sold
                    rows between unbounded preceding and current row) as in_store
            from (
                select coalesce(web.item_sk, shop.item_sk) as item_sk,
                    coalesce(web.d_date, shop.d_date) as sold,
                    web.total as web_total, shop.total as shop_total
                from web full join shop on web.item_sk = shop.item_sk and web.d_date = shop.d_date))
        where online > in_store order by item_sk, sold limit 100""",
    "returns above the state's": """
        with refunds as (
            select cr_returning_customer_sk as customer_sk, ca_state as state,
                sum(cr_return_amt_inc_tax) as total
            from catalog_returns, date_dim, customer_address
            where cr_returned_date_sk = d_date_sk and d_year = 2001
                and cr_returning_addr_sk = ca_address_sk
            group by cr_returning_customer_sk, ca_state)
        select c_customer_id, c_first_name, c_last_name, ca_street_name, ca_city, ca_zip, total
        from refunds mine, customer, customer_address
        where total > (select avg(total) * 1.5 from refunds rest where rest.state = mine.state)
            and customer_sk = c_customer_sk and c_current_addr_sk = ca_address_sk
            and ca_state = 'TX'
        order by c_customer_id, total limit 100""",
    "growth by customer": """
        with yearly as (
            select c_customer_id as id, c_first_name as first_name, c_last_name as last_name,
                c_birth_country as country, c_email_address as email, d_year, 'store' as channel,
                sum(ss_ext_list_price - ss_ext_discount_amt) as total
            from customer, store_sales, date_dim
            where c_customer_sk = ss_customer_sk and ss_sold_date_sk = d_date_sk
            group by c_customer_id, c_first_name, c_last_name, c_birth_country, c_email_address,
                d_year
            union all
            select c_customer_id, c_first_name, c_last_name, c_birth_country, c_email_address,
                d_year, 'catalog', sum(cs_ext_list_price - cs_ext_discount_amt)
            from customer, catalog_sales, date_dim
            where c_customer_sk = cs_bill_customer_sk and cs_sold_date_sk = d_date_sk
            group by c_customer_id, c_first_name, c_last_name, c_birth_country, c_email_address,
                d_year)
        select s2.id, s2.first_name, s2.last_name, s2.country, s2.email
        from yearly s1, yearly s2, yearly c1, yearly c2
        where s1.id = s2.id and s1.id = c1.id and s1.id = c2.id
            and s1.channel = 'store' and s2.channel = 'store'
            and c1.channel = 'catalog' and c2.channel = 'catalog'
            and s1.d_year = 1999 and c1.d_year = 1999 and s2.d_year = 2000 and c2.d_year = 2000
            and s1.total > 0 and c1.total > 0 and c2.total / c1.total > s2.total / s1.total
        order by s2.id limit 100""",
    "weekdays, year on year": """
        with weekly as (
            select d_week_seq as week,
                sum(case when d_day_name = 'Monday' then price end) as monday,
                sum(case when d_day_name = 'Wednesday' then price end) as wednesday,
                sum(case when d_day_name = 'Friday' then price end) as friday,
                sum(case when d_day_name = 'Saturday' then price end) as saturday,
                sum(case when d_day_name = 'Sunday' then price end) as sunday
            from (
                select ss_sold_date_sk as date_sk, ss_ext_sales_price as price from store_sales
                union all select ws_sold_date_sk, ws_ext_sales_price from web_sales), date_dim
            where d_date_sk = date_sk group by d_week_seq)
        select a.week, a.monday / b.monday as monday, a.wednesday / b.wednesday as wednesday,
            a.friday / b.friday as friday, a.saturday / b.saturday as saturday,
            a.sunday / b.sunday as sunday
        from weekly a, weekly b
        where a.week = b.week - 52
            and a.week in (select d_week_seq from date_dim where d_year = 2000)
        order by a.week""",
    "three channels by maker": """
        with makers as (select i_manufact_id from item where i_color in ('navy', 'plum', 'tan')),
        sales as (
            select i_manufact_id, sum(ss_ext_sales_price) as total
            from store_sales, date_dim, customer_address, item
            where i_manufact_id in (select * from makers) and ss_item_sk = i_item_sk
                and ss_sold_date_sk = d_date_sk and d_year = 2002 and d_moy = 3
                and ss_addr_sk = ca_address_sk and ca_gmt_offset = -6
            group by i_manufact_id
            union all
            select i_manufact_id, sum(cs_ext_sales_price)
            from catalog_sales, date_dim, customer_address, item
            where i_manufact_id in (select * from makers) and cs_item_sk = i_item_sk
                and cs_sold_date_sk = d_date_sk and d_year = 2002 and d_moy = 3
                and cs_bill_addr_sk = ca_address_sk and ca_gmt_offset = -6
            group by i_manufact_id
            union all
            select i_manufact_id, sum(ws_ext_sales_price)
            from web_sales, date_dim, customer_address, item
            where i_manufact_id in (select * from makers) and ws_item_sk = i_item_sk
                and ws_sold_date_sk = d_date_sk and d_year = 2002 and d_moy = 3
                and ws_bill_addr_sk = ca_address_sk and ca_gmt_offset = -6
            group by i_manufact_id)
        select i_manufact_id, sum(total) as total from sales
        group by i_manufact_id order by total desc, i_manufact_id limit 100""",
    "sales less returns, by channel": """
        with days as (
            select d_date_sk from date_dim
            where d_date between date '2001-08-04' and date '2001-09-03'),
        goods as (select i_item_sk from item where i_current_price > 30),
        lines as (
            select 'store' as channel, s_store_id as outlet, ss_ext_sales_price as sold,
                coalesce(sr_return_amt, 0) as refunded
            from store_sales left join store_returns
                    on ss_item_sk = sr_item_sk and ss_ticket_number = sr_ticket_number,
                days, store, goods
            where ss_sold_date_sk = d_date_sk and ss_store_sk = s_store_sk
                and ss_item_sk = i_item_sk
            union all
            select 'catalog', cp_catalog_page_id, cs_ext_sales_price, coalesce(cr_return_amount, 0)
            from catalog_sales left join catalog_returns
                    on cs_item_sk = cr_item_sk and cs_order_number = cr_order_number,
                days, catalog_page, goods
            where cs_sold_date_sk = d_date_sk and cs_catalog_page_sk = cp_catalog_page_sk
                and cs_item_sk = i_item_sk
            union all
            select 'web', web_site_id, ws_ext_sales_price, coalesce(wr_return_amt, 0)
            from web_sales left join web_returns
                    on ws_item_sk = wr_item_sk and ws_order_number = wr_order_number,
                days, web_site, goods
            where ws_sold_date_sk = d_date_sk and ws_web_site_sk = web_site_sk
                and ws_item_sk = i_item_sk)
        select channel, outlet, sum(sold) as sold, sum(refunded) as refunded from lines
        group by rollup (channel, outlet) order by channel, outlet limit 100""",
    "missing keys": """
        select channel, d_year, d_qoy, i_category, count(*) as n, sum(price) as sales
        from (
            select 'store' as channel, ss_sold_date_sk as date_sk, ss_item_sk as item_sk,
                ss_ext_sales_price as price
            from store_sales where ss_promo_sk is null
            union all
            select 'web', ws_sold_date_sk, ws_item_sk, ws_ext_sales_price
            from web_sales where ws_warehouse_sk is null
            union all
            select 'catalog', cs_sold_date_sk, cs_item_sk, cs_ext_sales_price
            from catalog_sales where cs_ship_mode_sk is null), item, date_dim
        where date_sk = d_date_sk and item_sk = i_item_sk
        group by channel, d_year, d_qoy, i_category
        order by channel, d_year, d_qoy, i_category limit 100""",
    "exists in two channels": """
        select cd_gender, cd_marital_status, cd_education_status, cd_dep_count, count(*) as n,
            max(cd_purchase_estimate) as most
        from customer c, customer_address, customer_demographics
        where c.c_current_addr_sk = ca_address_sk and cd_demo_sk = c.c_current_cdemo_sk
            and ca_state in ('CO', 'MN', 'AL', 'WI')
            and exists (select * from store_sales, date_dim
                where c.c_customer_sk = ss_customer_sk and ss_sold_date_sk = d_date_sk
                    and d_year = 2000 and d_qoy < 3)
            and (exists (select * from web_sales, date_dim
                    where c.c_customer_sk = ws_bill_customer_sk and ws_sold_date_sk = d_date_sk
                        and d_year = 2000 and d_qoy < 3)
                or exists (select * from catalog_sales, date_dim
                    where c.c_customer_sk = cs_ship_customer_sk and cs_sold_date_sk = d_date_sk
                        and d_year = 2000 and d_qoy < 3))
        group by cd_gender, cd_marital_status, cd_education_status, cd_dep_count
        order by cd_gender, cd_marital_status, cd_education_status, cd_dep_count limit 100""",
    "split orders, never returned": """
        select count(distinct cs_order_number) as orders, sum(cs_ext_ship_cost) as shipping,
            sum(cs_net_profit) as profit
        from catalog_sales mine, date_dim, customer_address, ship_mode
        where d_date between date '2000-03-01' and date '2000-05-31'
            and mine.cs_ship_date_sk = d_date_sk and mine.cs_ship_addr_sk = ca_address_sk
            and ca_state = 'VA' and mine.cs_ship_mode_sk = sm_ship_mode_sk
            and sm_type in ('EXPRESS', 'OVERNIGHT', 'NEXT DAY')
            and exists (select * from catalog_sales other
                where mine.cs_order_number = other.cs_order_number
                    and mine.cs_warehouse_sk <> other.cs_warehouse_sk)
            and not exists (
                select * from catalog_returns where mine.cs_order_number = cr_order_number)""",
    "intersect and except": """
        select count(*) as n from (
            (select c_last_name, c_first_name, d_moy from store_sales, date_dim, customer
            where ss_sold_date_sk = d_date_sk and ss_customer_sk = c_customer_sk and d_year = 2001
            intersect
            select c_last_name, c_first_name, d_moy from catalog_sales, date_dim, customer
            where cs_sold_date_sk = d_date_sk and cs_bill_customer_sk = c_customer_sk
                and d_year = 2001)
            except
            select c_last_name, c_first_name, d_moy from web_sales, date_dim, customer
            where ws_sold_date_sk = d_date_sk and ws_bill_customer_sk = c_customer_sk
                and d_year = 2001)""",
    "shipping delays": """
        select substring(w_warehouse_name, 1, 12) as depot, sm_type, web_name,
            sum(case when ws_ship_date_sk - ws_sold_date_sk <= 20 then 1 else 0 end) as prompt,
            sum(case when ws_ship_date_sk - ws_sold_date_sk between 21 and 50 then 1 else 0 end)
                as slow,
            sum(case when ws_ship_date_sk - ws_sold_date_sk between 51 and 90 then 1 else 0 end)
                as late,
            sum(case when ws_ship_date_sk - ws_sold_date_sk > 90 then ws_net_paid * ws_quantity
                else 0 end) as at_risk
        from web_sales, warehouse, ship_mode, web_site, date_dim
        where d_month_seq between 1200 and 1223 and ws_ship_date_sk = d_date_sk
            and ws_warehouse_sk = w_warehouse_sk and ws_ship_mode_sk = sm_ship_mode_sk
            and ws_web_site_sk = web_site_sk
        group by depot, sm_type, web_name order by depot, sm_type, web_name limit 100""",
    "bought, returned, reordered": """
        select i_item_id, i_item_desc, s_store_id, count(*) as n, avg(ss_quantity) as bought,
            sum(sr_net_loss) as loss, max(cs_net_profit) as profit
        from store_sales, store_returns, catalog_sales, date_dim sold, date_dim returned,
            date_dim reordered, store, item
        where sold.d_date_sk = ss_sold_date_sk and sold.d_quarter_name in ('2000Q1', '2000Q2')
            and i_item_sk = ss_item_sk and s_store_sk = ss_store_sk
            and ss_customer_sk = sr_customer_sk and ss_item_sk = sr_item_sk
            and ss_ticket_number = sr_ticket_number
            and sr_returned_date_sk = returned.d_date_sk and returned.d_year = 2000
            and sr_customer_sk = cs_bill_customer_sk and sr_item_sk = cs_item_sk
            and cs_sold_date_sk = reordered.d_date_sk and reordered.d_year in (2000, 2001, 2002)
        group by i_item_id, i_item_desc, s_store_id
        order by i_item_id, i_item_desc, s_store_id limit 100""",
    "short of stock": """
        select i_item_desc, w_warehouse_name, sold.d_week_seq, count(*) as n,
            sum(case when p_promo_sk is null then 1 else 0 end) as unpromoted
        from web_sales
            join inventory on ws_item_sk = inv_item_sk
            join warehouse on w_warehouse_sk = inv_warehouse_sk
            join item on i_item_sk = ws_item_sk
            join household_demographics on ws_bill_hdemo_sk = hd_demo_sk
            join date_dim sold on ws_sold_date_sk = sold.d_date_sk
            join date_dim counted on inv_date_sk = counted.d_date_sk
            left join promotion on ws_promo_sk = p_promo_sk
        where sold.d_week_seq = counted.d_week_seq and inv_quantity_on_hand < ws_quantity
            and hd_buy_potential = '501-1000' and sold.d_year = 2001
        group by i_item_desc, w_warehouse_name, sold.d_week_seq
        order by n desc, i_item_desc, w_warehouse_name, sold.d_week_seq limit 100""",
    "large baskets": """
        select c_last_name, c_first_name, ca_city, bought_in, ss_ticket_number, coupons, profit
        from (
            select ss_ticket_number, ss_customer_sk, ca_city as bought_in,
                sum(ss_coupon_amt) as coupons, sum(ss_net_profit) as profit
            from store_sales, date_dim, store, household_demographics, customer_address
            where ss_sold_date_sk = d_date_sk and ss_store_sk = s_store_sk
                and ss_hdemo_sk = hd_demo_sk and ss_addr_sk = ca_address_sk
                and (hd_dep_count = 6 or hd_vehicle_count = 1) and d_dow in (5, 6)
                and d_year between 1998 and 2000 and s_floor_space > 5000000
            group by ss_ticket_number, ss_customer_sk, ca_city having count(*) > 10) baskets,
            customer, customer_address
        where ss_customer_sk = c_customer_sk and c_current_addr_sk = ca_address_sk
            and ca_city <> bought_in
        order by c_last_name, c_first_name, ss_ticket_number, bought_in limit 100""",
    "dearer than the category": """
        select ca_state, count(*) as n
        from customer_address, customer, store_sales, date_dim, item mine
        where ca_address_sk = c_current_addr_sk and c_customer_sk = ss_customer_sk
            and ss_sold_date_sk = d_date_sk and ss_item_sk = mine.i_item_sk
            and d_month_seq = (
                select distinct d_month_seq from date_dim where d_year = 1999 and d_moy = 9)
            and mine.i_current_price > 1.4 * (
                select avg(i_current_price) from item rest where rest.i_category = mine.i_category)
        group by ca_state having count(*) >= 5 order by n, ca_state limit 100""",
    "bands, distinct prices": """
        select * from
            (select avg(ss_list_price) as low_mean, count(distinct ss_list_price) as low_prices
            from store_sales where ss_quantity between 1 and 8
                and (ss_list_price between 20 and 40 or ss_coupon_amt between 500 and 1500)) low,
            (select avg(ss_list_price) as mid_mean, count(distinct ss_list_price) as mid_prices
            from store_sales where ss_quantity between 30 and 38
                and (ss_list_price between 80 and 100 or ss_wholesale_cost between 10 and 30)) mid,
            (select avg(ss_list_price) as top_mean, count(distinct ss_list_price) as top_prices
            from store_sales where ss_quantity between 90 and 98
                and (ss_coupon_amt > 3000 or ss_wholesale_cost between 60 and 80)) high""",
    "unsteady stock": """
        with spread as (
            select w_warehouse_sk, i_item_sk, d_moy, avg(inv_quantity_on_hand) as mean,
                stddev_samp(inv_quantity_on_hand) as deviation
            from inventory, item, warehouse, date_dim
            where inv_item_sk = i_item_sk and inv_warehouse_sk = w_warehouse_sk
                and inv_date_sk = d_date_sk and d_year = 2000
            group by w_warehouse_name, w_warehouse_sk, i_item_sk, d_moy)
        select a.w_warehouse_sk, a.i_item_sk, a.mean as april, b.mean as may
        from spread a, spread b
        where a.i_item_sk = b.i_item_sk and a.w_warehouse_sk = b.w_warehouse_sk
            and a.d_moy = 4 and b.d_moy = 5
            and a.deviation > 1.01 * a.mean and b.deviation > 1.01 * b.mean
        order by a.w_warehouse_sk, a.i_item_sk""",
}
