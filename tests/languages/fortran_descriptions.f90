! Scenarios about what describes data: the config, parameters, dimensions and meshes.
module descriptions
  use, intrinsic :: iso_fortran_env
  use checks
  use offramp
  implicit none
  private
  public :: declared, described, wide_integers

contains

  ! The config declares each name with nx = 4 and ny = 5, some in C's order and some in Fortran's.
  subroutine declared(run)
    type(offramp_run), intent(in) :: run
    character(len=*), parameter :: orders(2) = ['c', 'f']
    type(offramp_var) :: var
    type(offramp_info) :: info
    integer :: a(4, 5), padded(0:2, 1:5), order
    integer, pointer :: lent(:, :)

    a = reshape(counting(20), shape(a))
    call offramp_begin_step(run, 0, 0)
    do order = 1, 2
      call offramp_find(run, orders(order) // '_found', var)
      call offramp_inquire(var, info)
      call expect(info%type == OFFRAMP_INT32 .and. all(info%shape == [4, 5]), 'the shape')
      call offramp_set_dimensions(var, 'x, y')
      call offramp_define(run, orders(order) // '_found', OFFRAMP_INT32, [4, 5], var)
      call offramp_write(var, a)

      call offramp_define(run, orders(order) // '_defined', OFFRAMP_INT32, [4, 5], var)
      call offramp_write_block(var, [0, 0], [4, 2], a(:, 1:2))
      call offramp_write_block(var, [0, 2], [4, 3], a(:, 3:5))

      call offramp_find(run, orders(order) // '_part', var)
      call offramp_define_expr(run, orders(order) // '_part', OFFRAMP_INT32, 'nx, ny', var)
      call offramp_set_ghosts(var, [1, 0], [0, 2])
      call offramp_set_block_expr(var, '1, min(2, ny)', 'max(nx / 2, 1), ny - 2')
      call offramp_inquire(var, info)
      call expect(all([info%start, info%count] == [1, 2, 2, 3]), 'the block')
      call expect(all([info%ghosts_before, info%ghosts_after] == [1, 0, 0, 2]), 'the ghosts')
      padded = -1
      padded(1:2, 1:3) = a(2:3, 3:5)
      call offramp_write(var, padded)

      call offramp_find(run, orders(order) // '_reshaped', var)
      call offramp_set_shape(var, [2, 3])
      call offramp_set_block(var, [0, 1], [2, 2])
      call offramp_alloc(var, lent)
      lent = a(1:2, 2:3)
      call offramp_commit(var, lent)
      call offramp_release(var, lent)
    end do
    call offramp_end_step(run)
  end subroutine declared

  subroutine described(run)
    type(offramp_run), intent(in) :: run
    type(offramp_var) :: points, triangles, velocity, unwanted
    type(offramp_info) :: info
    real(real64) :: dt, time
    real(real32) :: single
    integer :: nodes, state, last
    logical :: wanted

    print '(a)', offramp_version()
    call offramp_get_parameter(run, 'nodes', nodes)
    call offramp_get_parameter(run, 'dt', single)
    call expect(nodes == 3 .and. single == 0.25, 'the parameters of the config')
    call offramp_set_parameter(run, 'nodes', 4)
    call offramp_set_parameter(run, 'dt', 0.1_real64)
    call offramp_get_parameter(run, 'dt', dt)

    call offramp_define_expr(run, 'points', OFFRAMP_FLOAT32, '2, nodes', points, constant=.true.)
    call offramp_define(run, 'triangles', OFFRAMP_INT32, [3, 2], triangles, constant=.true.)
    call offramp_define_expr(run, 'flow/velocity', OFFRAMP_INT32, '2, nodes', velocity)
    call offramp_define(run, 'unwanted', OFFRAMP_INT32, unwanted)
    call offramp_inquire(points, info)
    call expect(info%constant .and. .not. info%per_rank .and. info%has_block, 'the flags')
    call offramp_define_mesh(run, 'plate', OFFRAMP_MESH_UNSTRUCTURED, coordinates='points  ', &
                             connectivity='triangles', cell=OFFRAMP_CELL_TRIANGLE, base=1)
    call offramp_define_mesh(run, 'grid', OFFRAMP_MESH_UNIFORM, origin=[1d0, 2d0], &
                             spacing=[0.5d0, 0.25d0])
    call offramp_set_mesh(velocity, 'plate ', OFFRAMP_NODES)
    call offramp_set_units(velocity, 'm/s   ')
    call offramp_set_dimensions(velocity, 'axis, node')
    call offramp_set_components(velocity, 'u, v')
    call offramp_set_attribute(run, '/  ', 'title  ', ' a test ')
    call offramp_write(points, [0., 0., 1., 0., 1., 1., 0., 1.])
    call offramp_write(triangles, [1, 2, 3, 1, 3, 4])

    call offramp_last_step(run, last)
    call expect(last == -1, 'no step yet')
    call offramp_begin_step(run, 7, dt)
    call offramp_is_wanted(unwanted, wanted)
    call expect(.not. wanted, 'unwanted')
    call offramp_is_wanted(velocity, wanted)
    if (wanted) call offramp_write(velocity, counting(8))
    call offramp_end_step(run)
    call offramp_signal(run, 'converged  ')
    call offramp_flush(run, 60d0)
    call offramp_step_state(run, 7, state, 'fortran')
    call offramp_last_step(run, last, time)
    call expect(state == OFFRAMP_STEP_DURABLE .and. last == 7 .and. time == dt, 'the step')
    call offramp_inquire_stored(run, 7, 'flow/velocity', info)
    call expect(info%type == OFFRAMP_INT32 .and. all(info%shape == [2, 4]), 'the stored shape')
  end subroutine described

  ! A step, a shape, a start and a parameter that no default integer can hold.
  subroutine wide_integers(run)
    type(offramp_run), intent(in) :: run
    integer(int64), parameter :: far = 5000000000_int64
    type(offramp_var) :: long, joined
    type(offramp_info) :: info
    integer(int64) :: wide
    integer :: narrow, ierr
    character(len=200) :: errmsg

    call offramp_define(run, 'long', OFFRAMP_INT8, [far + 3], long)
    call offramp_set_block(long, [far], [3_int64])
    call offramp_inquire(long, info)
    call expect(all([info%shape, info%start] == [far + 3, far]), 'a wide block')
    call offramp_define(run, 'joined', OFFRAMP_INT32, [integer(int64) :: 2, OFFRAMP_JOINED], joined)
    call offramp_inquire(joined, info)
    call expect(all(info%shape == [2, OFFRAMP_JOINED]), 'a joined shape')
    call offramp_set_parameter(run, 'far', far)
    call offramp_get_parameter(run, 'far', wide)
    call expect(wide == far, 'a wide parameter')
    call offramp_get_parameter(run, 'far', narrow, ierr, errmsg)
    call show('narrow parameter', ierr, errmsg)

    call offramp_begin_step(run, far, 0)
    call offramp_write_block(joined, count=[2_int64, 3_int64], data=counting(6))
    call offramp_end_step(run)
    call offramp_flush(run)
    call offramp_last_step(run, wide)
    call expect(wide == far, 'a wide step')
    call offramp_last_step(run, narrow, ierr=ierr, errmsg=errmsg)
    call show('narrow step', ierr, errmsg)
  end subroutine wide_integers

end module descriptions
